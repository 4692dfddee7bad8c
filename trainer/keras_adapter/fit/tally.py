"""Which steps of a `fit` are timed, and what they add up to. Times are by time.monotonic."""

import statistics
from typing import NamedTuple

from ringleader.trainer.keras_adapter.lockstep import GlobalBatch
from ringleader.trainer.measuring.job import Timed


class _Step(NamedTuple):
    total: int  # examples
    own: int
    seconds: float
    input_seconds: float


class Tally:
    """A step lasts from the end of the one before it, or from the start of its epoch."""

    def __init__(self, warmup: int, wanted: int) -> None:
        self.wanted = wanted
        self.made = 0
        self.new_shapes = 0  # timed steps that may have been compiled
        self.epoch_examples: int | None = None  # once the first epoch has ended
        self._warmup = warmup
        self._may_leave_out = wanted
        self._examples = 0
        self._steps: list[_Step] = []
        self._spans: list[tuple[int, float, float]] = []  # their steps, start and end
        self._unbroken = False
        self._since = 0.0

    @property
    def is_full(self) -> bool:
        return len(self._steps) >= self.wanted

    def resume(self, now: float) -> None:
        """The time since the last step does not count."""
        self._since = now

    def end_epoch(self) -> None:
        self.epoch_examples = self.epoch_examples or self._examples

    def add(self, batch: GlobalBatch, now: float) -> None:
        """A batch of a new shape is left out, as it may be compiled, unless such keep coming."""
        began, self._since = self._since, now
        self.made, self._examples = self.made + 1, self._examples + batch.total
        if self.made <= self._warmup:
            return
        if batch.compiles and self._may_leave_out:
            self._may_leave_out, self._unbroken = self._may_leave_out - 1, False
            return
        self.new_shapes += batch.compiles
        self._steps.append(_Step(batch.total, batch.own, now - began, batch.input_seconds))
        steps, began, _ = self._spans.pop() if self._unbroken else (0, began, now)
        self._spans.append((steps + 1, began, now))
        self._unbroken = True

    def longest_span(self) -> tuple[int, float, float]:
        """Of timed steps with none left out between them: their number, start and end."""
        return max(self._spans, key=lambda span: span[2] - span[1])

    @property
    def batch_size(self) -> int:
        """A full global batch or, where the sizes keep changing, their mean."""
        full = self._full()
        return full.total if full else round(statistics.fmean(x.total for x in self._steps))

    @property
    def own_batch(self) -> int | None:
        """This rank's part of a full batch."""
        return full.own if (full := self._full()) else None

    def timed(self) -> Timed:
        """Short batches count by their examples, so batch_size / step is the true throughput."""
        batches = sum(step.total for step in self._steps) / self.batch_size
        per_step = {
            "step": sum(step.seconds for step in self._steps) / batches,
            "input": sum(step.input_seconds for step in self._steps) / batches,
        }
        return Timed(len(self._steps), per_step, self.longest_span()[1:])

    def _full(self) -> _Step | None:
        """Even where an epoch has two steps, about half of all are full."""
        largest = max(self._steps)
        alike = sum(step.total == largest.total for step in self._steps)
        return largest if 3 * alike >= len(self._steps) else None
