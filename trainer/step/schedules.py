"""The learning rate as a function of the number of completed steps."""

import math
from fractions import Fraction

from ringleader.configs.optimization import Schedule
from ringleader.configs.units import Duration


class Rate:
    """Every shape counts from step 0; the warm-up multiplies it and does not shift it."""

    def __init__(self, lr: float, schedule: Schedule, batch_size: int, per_epoch: Fraction) -> None:
        def steps(duration: Duration | None) -> Fraction:
            return duration.in_steps(per_epoch) if duration else Fraction(0)

        ratio = batch_size / (schedule.reference_batch_size or batch_size)
        self._scale = ratio if schedule.scaling == "linear" else math.sqrt(ratio)
        self._name = schedule.name
        self._peak = lr
        self._floor = schedule.floor or 0.0
        self._factor = schedule.factor or 1.0
        self._decay = schedule.decay or 1.0
        self._warmup = float(steps(schedule.warmup))
        self._length = steps(schedule.every or schedule.period or schedule.span)
        self._marks = [steps(mark) for mark in schedule.at or ()]

    def __call__(self, step: int) -> float:
        warm = min(1.0, (step + 1) / self._warmup) if self._warmup else 1.0
        return self._scale * warm * self._shape(step)

    def _shape(self, step: int) -> float:
        height = self._peak - self._floor
        if self._name == "cosine":
            done = min(float(step / self._length), 1.0)
            return self._floor + height * (1 + math.cos(math.pi * done)) / 2
        if self._name == "cyclic":
            cycle, rest = divmod(step, self._length)
            triangle = 1 - abs(2 * float(rest / self._length) - 1)
            return self._floor + height * triangle * self._factor**cycle * self._decay**step
        decays: float = sum(step >= mark for mark in self._marks)
        if self._name == "exponential":
            decays = float(step / self._length)
        elif self._name == "staircase":
            decays = step // self._length
        return max(self._floor, self._peak * math.pow(self._factor, decays))
