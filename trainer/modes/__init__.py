"""The modules that batch scripts of release 0.1 run. Each forwards to the one entry."""
