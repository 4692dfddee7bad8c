"""A rank's output: all of it to its log, and rank 0's standard output to the console too."""

import os
import select
from collections import deque
from contextlib import suppress
from functools import partial
from pathlib import Path

from ringleader.cluster.protocol import FAILURE_MARK, PROGRESS_MARK
from ringleader.cluster.write_queue import WAIT_SECONDS, WriteQueue

TICK_SECONDS = 0.1  # the longest that a guard waits for output before it looks at its rank
_MAX_LINE = 1 << 16


class RankOutput:
    def __init__(self, log: Path, to_console: bool, with_errors: bool) -> None:
        self._with_errors = with_errors
        self.to_console = to_console
        self.failure: bytes | None = None  # what followed FAILURE_MARK
        self.recent: deque[str] = deque(maxlen=200)
        self._log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._writes = WriteQueue()  # its thread starts with the first write, after the fork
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
            shown = self._with_errors or source == self._stdout
            self._write_log(b"".join([self._pass_on(line + b"\n", shown) for line in lines]))
        return ready

    def drain(self) -> None:
        for _ in range(100):  # a child of the rank may write for ever
            if not self.pump(0, []):
                return

    def note(self, text: str) -> None:
        """Add the guard's own words to the log."""
        self._write_log(f"{text}\n".encode(errors="replace"))

    def warn(self, text: str) -> None:
        """The guard's own words, to the console too. They are no part of the rank's `tail`."""
        line = f"warning: {text}\n".encode(errors="replace")
        self._show(line)
        self._write_log(line)

    def tail(self, lines: int = 20) -> str:
        return "".join(list(self.recent)[-lines:])[-6000:]

    def _pass_on(self, line: bytes, shown: bool) -> bytes:
        """Returns what belongs in the log."""
        unfinished, mark, failure = line.partition(FAILURE_MARK.encode())
        if mark:
            self.failure, line = failure, unfinished
        if shown:
            self._show(line)
        if line.startswith(PROGRESS_MARK.encode()):
            return b""
        self.recent.append(line.decode(errors="replace"))
        return line

    def _show(self, line: bytes) -> None:
        if self.to_console:
            with suppress(OSError):  # a closed console must not take the guard down
                os.write(1, line)

    def _write_log(self, content: bytes) -> None:
        if content:
            self._writes.put(partial(_write_all, self._log, bytearray(content)), len(content))
            self._writes.wait(WAIT_SECONDS)


def _write_all(descriptor: int, unwritten: bytearray) -> None:
    while unwritten:
        del unwritten[: os.write(descriptor, unwritten)]
