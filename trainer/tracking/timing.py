"""Throughput, where a rank's time goes, and which rank keeps the others waiting."""

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.run.records import WORK
from ringleader.trainer.tracking.input_wait import InputWait

SLOW_FACTOR = 1.5
SLOW_SECONDS = 0.005  # a step; less than this is noise
SLOW_WINDOWS = 3
_COMPARE_SECONDS = 1.0


class Timesheet:
    """Books an attempt's time as each piece of work ends, in the page that outlives the rank.

    Work that never ends is never booked.
    """

    def __init__(self, heartbeat: Heartbeat, now: Callable[[], float] = time.monotonic) -> None:
        self._heartbeat = heartbeat
        self._now = now
        self._since = now()
        self._stepped = False
        heartbeat.timesheet[:] = [0.0] * len(WORK)

    def step(self, input_seconds: float) -> None:
        """The first step counts as compiling, and so does any other that had to."""
        compiled = self._heartbeat.compiled or not self._stepped
        self._heartbeat.compiled, self._stepped = False, True
        self._book("input", input_seconds)
        self._book("compile" if compiled else "training", self._lap() - input_seconds)

    @contextmanager
    def pause(self, purpose: str) -> Iterator[None]:
        """Summaries and profiles count as saving."""
        before = self._lap()
        if self._stepped:  # the device has caught up
            self._book("training", before)
        try:
            yield
        finally:
            self._book(purpose if purpose in WORK else "saving", self._lap())

    def _lap(self) -> float:
        then, self._since = self._since, self._now()
        return self._since - then

    def _book(self, work: str, seconds: float) -> None:
        self._heartbeat.timesheet[WORK.index(work)] += seconds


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


class Stragglers:
    """Names, once, a rank whose own work takes longer than the others' in window after window."""

    def __init__(self, hosts: Sequence[str]) -> None:
        self._hosts = hosts
        self._windows: Counter[int] = Counter()
        self._named: set[int] = set()

    def warnings(self, busy: list[float]) -> Iterator[str]:
        """`busy` is by rank."""
        usual = statistics.median_low(busy or [0.0])
        for rank, own in enumerate(busy):
            slow = own > usual * SLOW_FACTOR and own - usual > SLOW_SECONDS
            self._windows[rank] = self._windows[rank] + 1 if slow else 0
            if self._windows[rank] == SLOW_WINDOWS and rank not in self._named:
                self._named.add(rank)
                yield (
                    f"rank {rank} on {self._hosts[rank]} is a straggler: it takes "
                    f"{own * 1e3:.0f} ms a step where the others take {usual * 1e3:.0f} ms, and "
                    "they wait for it"
                )
