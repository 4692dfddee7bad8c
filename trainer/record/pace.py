"""Throughput, the split of a step's time, and the search for slow ranks."""

from typing import NamedTuple

from ringleader.trainer.process.runtime import Runtime
from ringleader.trainer.record.recorder import Recorder
from ringleader.trainer.record.timing import Stopwatch, Stragglers

_COMPARE_SECONDS = 1.0


class _Mark(NamedTuple):
    step: int
    examples: int
    seconds: float


class Pace:
    """An attempt's first step compiles, and counts for none of this."""

    def __init__(self, runtime: Runtime, recorder: Recorder, elapsed: float) -> None:
        self.stopwatch = Stopwatch(elapsed)
        self._runtime = runtime
        self._recorder = recorder
        self._step = self._examples = self._batch_size = 0
        self._stragglers = Stragglers()
        self._began = self._reported = self._compared = _Mark(0, 0, elapsed)
        self._busy = 0.0

    def advance(self, step: int, examples: int, batch_size: int) -> None:
        if not self._step:
            self._began = self._reported = self._compared = _Mark(
                step, examples, self._began.seconds
            )
        self._step, self._examples = step, examples
        self._batch_size = max(self._batch_size, batch_size)

    def spend(self, step: int, **seconds: float) -> None:
        if step > self._began.step:
            for purpose, amount in seconds.items():
                self.stopwatch.spent[purpose] += amount

    def report(self, clock: float) -> None:
        """Now and then a collective; `clock` is the time that the ranks agree on."""
        step, now = self._step, self.stopwatch.elapsed
        if step > self._reported.step:
            recent, overall = (
                (self._examples - then.examples) / (now - then.seconds)
                for then in (self._reported, self._began)
            )
            seconds = {"training": now - self._began.seconds, **self.stopwatch.spent}
            self._recorder.throughput(step, recent, overall, seconds)
            self._reported = _Mark(step, self._examples, now)
        if step > self._compared.step and clock - self._compared.seconds > _COMPARE_SECONDS:
            self._compare(step - self._compared.step)
            self._compared = _Mark(step, self._examples, clock)

    def _compare(self, steps: int) -> None:
        world, spent = self._runtime.world, self.stopwatch.spent
        before, self._busy = self._busy, spent["input"] + spent["compute"]
        each, extra = divmod(self._batch_size, world.size)
        for_equal_share = (self._busy - before) / steps * each / max(each + (world.rank < extra), 1)
        if by_rank := world.gather(for_equal_share):
            for warning in self._stragglers.warnings(by_rank, self._runtime.hosts):
                self._recorder.warn(warning)
