"""Keeping a dead rank's connection to its starter open for as long as its guard lives.

A second after a client's connection closes, Slurm's PMIx kills the whole step, and with it the
ranks that could have saved.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ringleader.cluster.guard.heartbeat import Heartbeat

_MOST = 200  # the kernel takes 253 descriptors in a message


def open_deposit(heartbeat: Heartbeat) -> tuple[socket.socket, socket.socket]:
    """For the guard to keep. What is sent through these stays open, though it is never received."""
    kept, inherited = socket.socketpair()
    inherited.set_inheritable(True)
    heartbeat.deposit = os.fstat(inherited.fileno()).st_ino
    return kept, inherited


@contextmanager
def deposited(heartbeat: Heartbeat) -> Iterator[None]:
    """In a rank: the sockets that this block opens outlast the process."""
    before = _sockets()
    yield
    new = [descriptor for inode, descriptor in _sockets().items() if inode not in before]
    if heartbeat.deposit in before and new:  # a wrapper around a script may have closed it
        with socket.socket(fileno=before[heartbeat.deposit]) as deposit, suppress(OSError):
            socket.send_fds(deposit, [b"."], new[:_MOST])


def _sockets() -> dict[int, int]:
    """This process's descriptors, by inode."""
    found = {}
    for descriptor in sorted(map(int, os.listdir("/proc/self/fd"))):
        with suppress(OSError):
            if os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:"):
                found[os.fstat(descriptor).st_ino] = descriptor
    return found
