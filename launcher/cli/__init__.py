"""The `ringleader` program: from its arguments to a command, and from an error to an exit code."""
