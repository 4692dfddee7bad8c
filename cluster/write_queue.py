"""Writes that a thread does in order and repeats, so that a fault of the storage holds up nobody.

A caller waits for its write as long as a healthy file system takes, so that a kill loses no more
than with a plain write. After that, writes pile up in a bounded backlog until the fault has passed.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

WAIT_SECONDS = 0.5  # for one write
RETRY_SECONDS = 0.25
BACKLOG_BYTES = 64 << 20
_ENTRY_BYTES = 1 << 10  # about what a row takes in memory
_IDLE_SECONDS = 30.0


class _Write(NamedTuple):
    work: Callable[[], object]
    size: int


class WriteQueue:
    """A write that raises OSError is done again, and so must bear that. Any thread may call."""

    def __init__(self) -> None:
        self.error: Exception | None = None  # the last
        self.lost = 0
        self._backlog: deque[_Write] = deque()
        self._bytes = 0
        self._since = 0.0  # when the first in the backlog had its turn
        self._working = False
        self._changed = threading.Condition()

    @property
    def stuck_seconds(self) -> float:
        return time.monotonic() - self._since if self._backlog else 0.0

    def put(self, work: Callable[[], object], size: int = 0, replaces: bool = False) -> None:
        """With `replaces`, the writes that still wait are no longer needed."""
        with self._changed:
            while replaces and len(self._backlog) > 1:
                self._bytes -= self._backlog.pop().size
            if self._bytes >= BACKLOG_BYTES:
                self.lost += 1
                return
            if not self._backlog:
                self._since = time.monotonic()
            self._backlog.append(write := _Write(work, size + _ENTRY_BYTES))
            self._bytes += write.size
            if not self._working:
                threading.Thread(target=self._work, name="log writer", daemon=True).start()
                self._working = True
            self._changed.notify_all()

    def wait(self, seconds: float, began: float | None = None) -> bool:
        """Whether all is written. The time counts from `began`, or from when it got stuck."""
        began = time.monotonic() if began is None else began
        with self._changed:
            while self._backlog:
                if (left := min(began, self._since) + seconds - time.monotonic()) <= 0:
                    return False
                self._changed.wait(left)
        return True

    def abandon(self) -> None:
        with self._changed:
            self.lost += len(self._backlog)
            self._backlog.clear()
            self._bytes = 0
            self._changed.notify_all()

    def _work(self) -> None:
        while write := self._next():
            try:
                write.work()
                self.error = None
            except OSError as error:
                self.error = error
                time.sleep(RETRY_SECONDS)
                continue
            except Exception as error:  # it would only come again
                self.error = error
                self.lost += 1
            with self._changed:
                if self._backlog and self._backlog[0] is write:
                    self._bytes -= self._backlog.popleft().size
                self._since = time.monotonic()
                self._changed.notify_all()

    def _next(self) -> _Write | None:
        with self._changed:
            self._working = self._changed.wait_for(lambda: bool(self._backlog), _IDLE_SECONDS)
            return self._backlog[0] if self._working else None
