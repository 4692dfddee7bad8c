"""The command line, and everything that starts, follows and stops jobs."""
