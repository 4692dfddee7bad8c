"""Where jobs run. Each back end offers the one interface in base.py."""
