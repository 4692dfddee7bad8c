"""Rank 0's logs, each with a queue of its own, so that no fault in writing one ends training."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from ringleader.cluster.files import sync
from ringleader.cluster.write_queue import RETRY_SECONDS, WAIT_SECONDS, WriteQueue
from ringleader.configs.errors import UsageError

WARN_SECONDS = 5.0
CLOSE_SECONDS = 20.0


class Writers:
    """All of an attempt's logs, tables, summaries and pictures. Any thread may call."""

    def __init__(
        self, may_write: Callable[[], None] = lambda: None, warn: Callable[[str], None] = print
    ) -> None:
        """`may_write` raises UsageError if the folder is no longer ours, which ends the run."""
        self._may_write, self.warn = may_write, warn
        self._queues: dict[Path, WriteQueue] = {}
        self._unsynced: set[Path] = set()
        self._refusal: UsageError | None = None
        self._warned = False
        self._lock = threading.Lock()

    def put(
        self,
        path: Path,
        work: Callable[[], object],
        *,
        size: int = 0,
        replaces: bool = False,
        durable: bool = False,
        seconds: float = WAIT_SECONDS,
    ) -> bool:
        """Do `work` after all that was put for this path. Returns whether it is done by now.

        `size` is the bytes that it holds. `flush` forces a `durable` file onto the disk.
        """
        with self._lock:
            queue = self._queues.setdefault(path, WriteQueue())
            queue.put(partial(self._if_ours, work), size, replaces)
            if durable:
                self._unsynced.add(path)
        done = queue.wait(seconds)
        if self._refusal:
            raise self._refusal
        if not self._warned and (queue.lost or queue.stuck_seconds > WARN_SECONDS):
            self._warned = True
            self.warn(
                f"cannot write {path}: {_cause(queue)}; training goes on, and the logs catch up "
                "if that passes"
            )
        return done

    def flush(self, seconds: float) -> bool:
        """Whether all that was put is written, and the tables are on the disk. It never raises.

        It takes at most this long, and hardly any time for a file that has been stuck for as long.
        """
        began = time.monotonic()
        with self._lock:
            while self._unsynced:
                path = self._unsynced.pop()
                self._queues[path].put(partial(_sync, path))
            queues = list(self._queues.values())
        done = [queue.wait(seconds, began) for queue in queues]
        return all(done)

    def close(self) -> None:
        """A last flush. What is still unwritten then is given up, and named."""
        if not self.flush(CLOSE_SECONDS):
            time.sleep(2 * RETRY_SECONDS)  # a long fault may have passed just now
            self.flush(CLOSE_SECONDS / 4)
        with self._lock:
            queues, self._queues = self._queues, {}
            self._unsynced.clear()
        for queue in queues.values():
            queue.abandon()
        if lacking := [f"{path} ({_cause(x)})" for path, x in queues.items() if x.lost]:
            self.warn(f"not all could be written to {', '.join(lacking)}")

    def _if_ours(self, work: Callable[[], object]) -> None:
        try:
            self._may_write()
        except UsageError as refusal:
            self._refusal = refusal
        if self._refusal is None:
            work()


def _sync(path: Path) -> None:
    with suppress(FileNotFoundError):  # a rewind has left no row
        sync(path)


def _cause(queue: WriteQueue) -> str:
    error = queue.error
    if error is None:
        return "the file system was too slow"
    return (isinstance(error, OSError) and error.strerror) or f"{type(error).__name__}: {error}"
