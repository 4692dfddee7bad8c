"""The error for a set-up that was asked for rightly and still failed."""

from ringleader.configs.errors import WorkError


class SetupError(WorkError):
    """Horovod could not be fetched, built, installed or proved; exit code 1."""
