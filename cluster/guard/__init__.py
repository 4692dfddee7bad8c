"""The small parent process of every rank, which owns its log, signals, watchdog and record."""
