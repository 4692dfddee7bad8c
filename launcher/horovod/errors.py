"""The error for a set-up that was asked for rightly and still failed."""


class SetupError(Exception):
    """Horovod could not be fetched, built, installed or proved; exit code 1."""
