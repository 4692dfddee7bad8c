"""How far a copy has come, for the log and for whoever must know that it is still moving."""

import threading
import time
from collections.abc import Callable

from rich.filesize import decimal

_LINE_SECONDS = 10.0


class Abandoned(BaseException):
    """The copy is no longer wanted."""


class Meter:
    def __init__(self, label: str, on_tick: Callable[[bool], None] = lambda moved: None) -> None:
        """`on_tick` learns whether any work was done since its last call, and may raise."""
        self.label = label
        self.abandoned = False
        self._on_tick = on_tick
        self._lock = threading.Lock()
        self.begin("listing files")

    def begin(self, doing: str, total_bytes: int = 0) -> None:
        self._doing, self._total = doing, total_bytes
        self._bytes = self._files = 0
        self._moved, self._began = True, time.monotonic()
        self._told = self._began

    def add(self, size: int = 0, files: int = 0) -> None:
        """From any thread."""
        if self.abandoned:
            raise Abandoned
        with self._lock:
            self._bytes, self._files, self._moved = self._bytes + size, self._files + files, True

    def tick(self, size: int = 0, files: int = 0) -> None:
        """From the main thread."""
        if size or files:
            self.add(size, files)
        moved, self._moved = self._moved, False
        self._on_tick(moved)
        if (now := time.monotonic()) > self._told + _LINE_SECONDS:
            self._told, speed = now, decimal(int(self._bytes / (now - self._began)))
            amount = f", {decimal(self._bytes)} of {decimal(self._total)} at {speed}/s"
            self.say(f"{self._doing}, {self._files:,} so far{amount if self._total else ''}")

    def say(self, text: str) -> None:
        print(f"{self.label}: {text}", flush=True)
