"""The clock of the training steps, and their throughput."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from ringleader.trainer.tracking.input_wait import InputWait
from ringleader.trainer.tracking.timesheet import Timesheet

_COMPARE_SECONDS = 1.0


class Stopwatch:
    """The time spent on training steps: not on start-up, compiling, scoring or saving."""

    def __init__(
        self,
        elapsed: float,
        now: Callable[[], float] = time.monotonic,
        timesheet: Timesheet | None = None,
    ) -> None:
        self.spent: defaultdict[str, float] = defaultdict(float)
        self._timesheet = timesheet
        self._now = now
        self._before = elapsed
        self._since: float | None = None

    @property
    def elapsed(self) -> float:
        return self._before + (0.0 if self._since is None else self._now() - self._since)

    def start(self) -> None:
        if self._since is None:
            self._since = self._now()

    @contextmanager
    def paused(self, purpose: str) -> Iterator[None]:
        running, began = self._since is not None, self._now()
        self._before, self._since = self.elapsed, None
        try:
            with self._timesheet.pause(purpose) if self._timesheet else nullcontext():
                yield
        finally:
            self.spent[purpose] += self._now() - began
            if running:
                self.start()


class Throughput(NamedTuple):
    recent: float  # examples a second since the last reading
    overall: float  # and in the whole attempt
    seconds: dict[str, float]  # by purpose
    rates: Mapping[str, float] = {}  # of what else was counted, since the last reading


def rate_column(name: str) -> str:
    return f"{name}_per_second"


class _Mark(NamedTuple):
    step: int
    examples: int
    seconds: float


class Speedometer:
    """An attempt's first step compiles, and counts for none of this."""

    def __init__(
        self,
        elapsed: float,
        now: Callable[[], float] = time.monotonic,
        timesheet: Timesheet | None = None,
    ) -> None:
        self.stopwatch = Stopwatch(elapsed, now, timesheet)
        self._timesheet = timesheet
        self.input_wait = InputWait()
        self._step = self._examples = self._batch_size = 0
        self._began = self._read = self._compared = _Mark(0, 0, elapsed)
        self._busy = 0.0
        self._totals: defaultdict[str, float] = defaultdict(float)

    def advance(
        self, step: int, examples: int, batch_size: int, input_seconds: float = 0.0
    ) -> None:
        if not self._step:
            self._began = self._read = self._compared = _Mark(step, examples, self._began.seconds)
            self.stopwatch.start()
        self._step, self._examples = step, examples
        self._batch_size = max(self._batch_size, batch_size)
        if input_seconds:
            self.spend(step, input=input_seconds)
        self.input_wait.step(self.stopwatch.elapsed - self._began.seconds, input_seconds)
        if self._timesheet:
            self._timesheet.step(input_seconds)

    def spend(self, step: int, **seconds: float) -> None:
        if step > self._began.step:
            for purpose, amount in seconds.items():
                self.stopwatch.spent[purpose] += amount

    def count(self, step: int, name: str, total: float) -> None:
        """What all ranks got through in this step, such as tokens."""
        if step > self._began.step:
            self._totals[name] += total

    def throughput(self) -> Throughput | None:
        """None if there has been no step since the last reading."""
        if self._step <= self._read.step:
            return None
        now = self.stopwatch.elapsed
        recent, overall = (
            (self._examples - then.examples) / (now - then.seconds)
            for then in (self._read, self._began)
        )
        rates = {name: total / (now - self._read.seconds) for name, total in self._totals.items()}
        self._totals.clear()
        self._read = _Mark(self._step, self._examples, now)
        seconds = {"training": now - self._began.seconds, **self.stopwatch.spent}
        return Throughput(recent, overall, seconds, rates)

    def busy(self, clock: float, rank: int, ranks: int) -> float | None:
        """Seconds a step on input and gradients since the last answer, for an equal share.

        None if it is too soon by the `clock`, on which the ranks agree.
        """
        steps, spent = self._step - self._compared.step, self.stopwatch.spent
        if not steps or clock - self._compared.seconds <= _COMPARE_SECONDS:
            return None
        self._compared = _Mark(self._step, self._examples, clock)
        before, self._busy = self._busy, spent["input"] + spent["compute"]
        each, extra = divmod(self._batch_size, ranks)
        return (self._busy - before) / steps * each / max(each + (rank < extra), 1)
