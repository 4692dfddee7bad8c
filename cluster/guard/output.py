"""A rank's output: all of it to its log, and rank 0's standard output to the console too."""

import os
import select
from collections import deque
from contextlib import suppress
from pathlib import Path

from ringleader.cluster.protocol import FAILURE_MARK, PROGRESS_MARK

_MAX_LINE = 1 << 16


class RankOutput:
    def __init__(self, log: Path, to_console: bool, with_errors: bool) -> None:
        self._with_errors = with_errors
        self.to_console = to_console
        self.failure: bytes | None = None  # what followed FAILURE_MARK
        self.recent: deque[str] = deque(maxlen=200)
        self._log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        (self._stdout, stdout_end), (stderr, stderr_end) = os.pipe(), os.pipe()
        self._ends = (stdout_end, stderr_end)
        self._unfinished = {self._stdout: b"", stderr: b""}

    def become_source(self) -> None:
        """In the rank, after the fork."""
        os.dup2(self._ends[0], 1)
        os.dup2(self._ends[1], 2)
        for descriptor in (*self._ends, *self._unfinished, self._log):
            os.close(descriptor)

    def become_sink(self) -> None:
        """In the guard, after the fork."""
        for descriptor in self._ends:
            os.close(descriptor)

    def pump(self, seconds: float, also: list[int]) -> list[int]:
        """Pass on what arrives in that time. Returns the descriptors that became readable."""
        ready, _, _ = select.select([*self._unfinished, *also], [], [], seconds)
        for source in self._unfinished.keys() & ready:
            chunk = os.read(source, _MAX_LINE)
            *lines, rest = (self._unfinished.pop(source) + chunk).split(b"\n")
            if rest and (not chunk or len(rest) > _MAX_LINE):
                lines, rest = [*lines, rest], b""
            if chunk:
                self._unfinished[source] = rest
            for line in lines:
                self._pass_on(line + b"\n", self._with_errors or source == self._stdout)
        return ready

    def drain(self) -> None:
        for _ in range(100):  # a child of the rank may write for ever
            if not self.pump(0, []):
                return

    def note(self, text: str) -> None:
        """Add the guard's own words to the log."""
        with suppress(OSError):
            os.write(self._log, f"{text}\n".encode(errors="replace"))

    def tail(self, lines: int = 20) -> str:
        return "".join(list(self.recent)[-lines:])[-6000:]

    def _pass_on(self, line: bytes, shown: bool) -> None:
        unfinished, mark, failure = line.partition(FAILURE_MARK.encode())
        if mark:
            self.failure, line = failure, unfinished
        # Neither a full disk nor a closed console may take the guard down.
        if shown and self.to_console:
            with suppress(OSError):
                os.write(1, line)
        if not line.startswith(PROGRESS_MARK.encode()):
            self.recent.append(line.decode(errors="replace"))
            with suppress(OSError):
                os.write(self._log, line)
