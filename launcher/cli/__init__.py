"""Arguments only: each command hands over to the module that does the work."""
