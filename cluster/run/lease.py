"""Ownership of a run folder.

The owner holds an flock, which ends with its process, so a dead owner needs no clean-up. Some
cluster file systems keep locks per node or have none, so the owner also touches the file every few
seconds, and a process on another machine goes by that.
"""

import errno
import fcntl
import json
import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Self

from ringleader.cluster.processes import boot_id
from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.errors import UsageError

BEAT_SECONDS = 2.0
STALE_SECONDS = 20.0
# Clocks may disagree by this much, so a contender watches a younger lease for a beat.
_SKEW_SECONDS = 300.0


class Busy(UsageError):
    """Another job owns the run folder."""


@dataclass(frozen=True)
class Owner:
    launch: str
    host: str
    pid: int
    boot: str

    def refusal(self, folder: RunFolder) -> Busy:
        return Busy(
            f"{folder.path} is in use by process {self.pid} on {self.host}; "
            "end that with `ringleader stop`, or choose another --run-dir"
        )


def owner(folder: RunFolder) -> Owner | None:
    """Who owns the folder now, without waiting."""
    written = _written(folder)
    if written is None:
        return None
    with folder.lease.open("rb") as file:
        lock = _try_lock(file.fileno(), fcntl.LOCK_SH)
    if lock is False:
        return written
    if lock and written.boot == boot_id():
        return None
    return written if time.time() - last_beat(folder) < STALE_SECONDS else None


def last_beat(folder: RunFolder) -> float:
    # Opening the file makes NFS ask the server instead of its cache.
    with folder.lease.open("rb") as file:
        return os.fstat(file.fileno()).st_mtime


class Lease:
    def __init__(self, folder: RunFolder, launch: str) -> None:
        """Take the folder, or raise Busy."""
        self._folder = folder
        self._me = Owner(launch, socket.gethostname(), os.getpid(), boot_id())
        self._released = threading.Event()
        self._descriptor = os.open(folder.lease, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            self.previous_owner = _written(folder)
            self.previous_beat = last_beat(folder)
            self._wait_for_turn()
            self._write(json.dumps(asdict(self._me)))
        except BaseException:
            os.close(self._descriptor)
            raise
        self._beater = threading.Thread(target=self._beat, name="lease", daemon=True)
        self._beater.start()

    def check(self) -> None:
        """Raise Busy if another job took over while this one was frozen or cut off."""
        written = _written(self._folder)
        if written is not None and written != self._me:
            raise written.refusal(self._folder)

    def release(self) -> None:
        self._released.set()
        self._beater.join()
        with suppress(OSError):
            if _written(self._folder) == self._me:
                self._write("")
        os.close(self._descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def _wait_for_turn(self) -> None:
        # `owner` holds the lock for a moment, and so does a job that is just being killed.
        deadline = time.monotonic() + 2
        while (lock := _try_lock(self._descriptor, fcntl.LOCK_EX)) is False:
            if time.monotonic() > deadline:
                written = _written(self._folder)
                raise written.refusal(self._folder) if written else Busy("the run is in use")
            time.sleep(0.05)
        written, beat = _written(self._folder), last_beat(self._folder)
        if written is None or (lock and written.boot == self._me.boot):
            return
        deadline = time.monotonic() + STALE_SECONDS
        while time.time() - beat < _SKEW_SECONDS and time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 4)
            if last_beat(self._folder) != beat and _written(self._folder):
                raise written.refusal(self._folder)

    def _write(self, text: str) -> None:
        # In place and at one length: the lock belongs to this file, and a full disk has no room.
        os.pwrite(self._descriptor, text.ljust(512).encode(), 0)
        os.fsync(self._descriptor)

    def _beat(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            with suppress(OSError):
                os.utime(self._descriptor)


def _written(folder: RunFolder) -> Owner | None:
    try:
        return Owner(**json.loads(folder.lease.read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return None


def _try_lock(descriptor: int, kind: int) -> bool | None:
    """Whether the lock was free; None where the file system has no locks."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except OSError as error:
        return False if error.errno in (errno.EAGAIN, errno.EACCES) else None
    return True
