"""Memory that a process shares with those it starts, and that no crash can leave behind."""

import ctypes

_CLOSE_ON_EXEC = 1


def memory_file(name: str) -> int:
    """The descriptor of an empty file in memory. conda-forge's Python has no `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "memfd_create failed")
    return descriptor
