"""Making sure that no process outlives its job. Only descendants are ever signalled."""

import ctypes
import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil

_SET_PARENT_DEATH_SIGNAL, _GET_PARENT_DEATH_SIGNAL = 1, 2
_SET_CHILD_SUBREAPER = 36


def die_with(parent: int) -> None:
    """Have the kernel kill this process when the thread that started it ends."""
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if os.getppid() != parent:
        os.kill(os.getpid(), signal.SIGKILL)


def dies_with_parent() -> bool:
    """Whether this thread has called `die_with`. The kernel keeps that for each thread."""
    number = ctypes.c_int()
    _prctl(_GET_PARENT_DEATH_SIGNAL, ctypes.addressof(number))
    return bool(number.value)


def outlive_parent() -> None:
    """Undo this thread's `die_with`."""
    _prctl(_SET_PARENT_DEATH_SIGNAL, 0)


def adopt_orphans() -> None:
    """Keep descendants that lose their parent, so that `kill_descendants` still finds them."""
    _prctl(_SET_CHILD_SUBREAPER, 1)


def kill_descendants() -> None:
    for _ in range(5):  # one may have forked since the list was made
        descendants = psutil.Process().children(recursive=True)
        if not descendants:
            return
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)


def kill_tree(pid: int) -> None:
    """A child of this process, and all that descends from it."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()


def is_alive(pid: int, started: float) -> bool:
    """Whether this very process runs, and not a later one with its number."""
    try:
        process = psutil.Process(pid)
        same = abs(process.create_time() - started) < 2
        return same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def is_running(process: psutil.Process) -> bool:
    """Neither ended nor stopped by a signal."""
    try:
        return process.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_STOPPED)
    except psutil.Error:
        return False


def boot_id() -> str:
    """The same for all processes under one running kernel, and for no others."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _prctl(option: int, value: int) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, ctypes.c_ulong(value), 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl failed")
