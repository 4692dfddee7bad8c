"""Rank 0's lines for the person who is watching."""

import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TextIO

from ringleader.cluster import protocol
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import AttemptRecord
from ringleader.cluster.run.tables import Row
from ringleader.cluster.terminal import printable, readable
from ringleader.cluster.write_queue import WAIT_SECONDS, WriteQueue
from ringleader.configs.units import counted, in_words
from ringleader.trainer.tracking.timing import Throughput, rate_column
from ringleader.trainer.tracking.tracker import Tracker

_BAR_SECONDS = 0.2
_LINE_SECONDS = 2.0

_lines = WriteQueue()


def say(text: str, stream: TextIO | None = None) -> None:
    """Neither a reader that has gone nor one that stands still holds up the caller."""
    _put(printable(text), stream or sys.stdout)


def warn(text: str) -> None:
    say(f"warning: {text}")


def _put(text: str, stream: TextIO) -> None:
    _lines.put(partial(_print, text, stream), len(text))
    _lines.wait(WAIT_SECONDS)


def _print(text: str, stream: TextIO) -> None:
    with suppress(OSError):  # it is not tried again: the stream keeps what it could not pass on
        stream.write(f"{text}\n")
        stream.flush()


def format_scores(scores: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {readable(value)}" for name, value in scores.items())


class Announcer(Tracker):
    """How an attempt begins and ends."""

    def __init__(self, folder: RunFolder, algorithm: str) -> None:
        """`algorithm` is the all-reduce that the config asks for."""
        self._folder = folder
        self._algorithm = algorithm

    def begin(self, attempt: AttemptRecord, resumed: bool) -> None:
        algorithm, library = attempt.allreduce["algorithm"], attempt.allreduce["library"]
        doing = f"resuming from step {attempt.first_step}" if resumed else "training"
        say(
            f"{doing} in {self._folder.path}\n"
            f"{counted(attempt.world_size, 'rank')} on {attempt.device.upper()}, "
            f"{counted(attempt.threads, 'thread')}"
            + " each" * (attempt.world_size > 1)
            + (f"; {algorithm} all-reduce by Horovod over {library}" if library else "")
        )
        if library not in ("", "NCCL") and algorithm != self._algorithm:
            warn(f"{library} chooses its own all-reduce algorithm")

    def end(self, step: int, how: Exit, reason: str | None) -> None:
        word = "finished" if how == Exit.FINISHED else "saved and stopped"
        say(f"{word} at step {step}" + (f": {reason}" if reason else ""))


class ConsoleTracker(Tracker):
    """The scores, and the launcher's progress bar."""

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._has_bar = protocol.PROGRESS in os.environ
        self._next_bar = self._next_line = self._fraction = 0.0
        self._rates: dict[str, float] = {}  # none until a step has been timed
        self._first: tuple[float, float] | None = None  # a time, and the fraction done by then
        self._beside_bar = ""

    def progress(self, step: int, fraction: float) -> None:
        now, self._fraction = self._now(), fraction
        self._first = self._first or (now, fraction)
        if self._has_bar and (now > self._next_bar or fraction >= 1):
            self._next_bar = now + _BAR_SECONDS
            event = {"step": step, "fraction": fraction, "text": self._beside_bar}
            _put(protocol.PROGRESS_MARK + json.dumps(event), sys.stdout)

    def throughput(self, step: int, throughput: Throughput) -> None:
        self._rates = {"examples": throughput.recent, **throughput.rates}

    def log(self, split: str, position: Row, scores: Row, best: bool) -> None:
        where = f"step {position['step']:.0f}  epoch {position['epoch']:.2f}"
        if split != "train":
            say(f"{where}  {split}: {format_scores(scores)}{'  (best so far)' * best}")
            return
        speed = "".join(f"  {x:,.{2 * (x < 10)}f} {name}/s" for name, x in self._rates.items())
        in_speed = set(map(rate_column, self._rates))
        scores = {name: value for name, value in scores.items() if name not in in_speed}
        self._beside_bar = f"loss {scores['loss']:.4g}{speed}"
        # The rank's log gets every line, the console as many as can be read.
        if shown := not self._has_bar and self._now() > self._next_line:
            self._next_line = self._now() + _LINE_SECONDS
        line = f"{where}  {format_scores(scores)}{speed}{self._time_left()}"
        say(line, sys.stdout if shown else sys.stderr)

    def _time_left(self) -> str:
        if self._first is None or not self._first[1] < self._fraction < 1:
            return ""
        then, done = self._first
        left = (self._now() - then) * (1 - self._fraction) / (self._fraction - done)
        return f"  ETA {in_words(left if left < 600 else round(left / 60) * 60)}"
