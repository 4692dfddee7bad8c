"""Throughput, the split of a step's time, and the search for slow ranks."""

from ringleader.trainer.record.recorder import Recorder
from ringleader.trainer.record.timing import Stopwatch, Stragglers
from ringleader.trainer.runtime import Runtime

_COMPARE_SECONDS = 1.0


class Pace:
    """An attempt's first step compiles, and counts for none of this."""

    def __init__(
        self, runtime: Runtime, recorder: Recorder, batch_size: int, step: int, elapsed: float
    ) -> None:
        self.stopwatch = Stopwatch(elapsed)
        self._runtime = runtime
        self._recorder = recorder
        self._batch_size = batch_size
        self._stragglers = Stragglers()
        self._began = self._reported = self._compared = (step + 1, elapsed)
        self._busy = 0.0

    def spend(self, step: int, **seconds: float) -> None:
        if step > self._began[0]:
            for purpose, amount in seconds.items():
                self.stopwatch.spent[purpose] += amount

    def report(self, step: int, clock: float) -> None:
        """Now and then a collective; `clock` is the time that the ranks agree on."""
        now = self.stopwatch.elapsed
        if step > self._reported[0]:
            recent, overall = (
                (step - then) * self._batch_size / (now - since)
                for then, since in (self._reported, self._began)
            )
            seconds = {"training": now - self._began[1], **self.stopwatch.spent}
            self._recorder.throughput(step, recent, overall, seconds)
            self._reported = (step, now)
        if step > self._compared[0] and clock - self._compared[1] > _COMPARE_SECONDS:
            self._compare(step - self._compared[0])
            self._compared = (step, clock)

    def _compare(self, steps: int) -> None:
        world, spent = self._runtime.world, self.stopwatch.spent
        before, self._busy = self._busy, spent["input"] + spent["compute"]
        each, extra = divmod(self._batch_size, world.size)
        for_equal_share = (self._busy - before) / steps * each / (each + (world.rank < extra))
        if by_rank := world.gather(for_equal_share):
            for warning in self._stragglers.warnings(by_rank, self._runtime.hosts):
                self._recorder.warn(warning)
