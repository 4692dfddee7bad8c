"""Learning-rate schedules: their settings, and the rate after a number of completed steps."""

import math
from fractions import Fraction
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ringleader.configs.fields import (
    Amount,
    AnyCase,
    Count,
    Offset,
    Positive,
    Section,
    Span,
    setting,
)
from ringleader.configs.units import Duration

# For each schedule: the keys that it needs, and the further keys that it accepts.
_SHAPES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "constant": ((), ()),
    "exponential": (("every", "factor"), ("floor",)),
    "staircase": (("every", "factor"), ("floor",)),
    "multistep": (("at", "factor"), ("floor",)),
    "cyclic": (("period",), ("floor", "factor", "decay")),
    "cosine": (("span",), ("floor",)),
}
COMMON_KEYS = ("name", "lr", "warmup", "reference_batch_size", "scaling")


class Schedule(Section):
    name: Annotated[
        Literal["constant", "exponential", "staircase", "multistep", "cyclic", "cosine"], AnyCase
    ] = setting("constant", "Or `exponential`, `staircase`, `multistep`, `cyclic`, `cosine`.")
    warmup: Offset = setting(Duration.parse(0), "The rate rises linearly for this long.")
    reference_batch_size: Count | None = setting(None, "Scale the rate by `batch_size` over this.")
    scaling: Annotated[Literal["linear", "sqrt"], AnyCase] = setting(
        "linear", "Or `sqrt`, for the root of that ratio."
    )
    every: Span | None = setting(
        None, "For `exponential` and `staircase`: how often `factor` applies."
    )
    at: Annotated[list[Span], Field(min_length=1)] | None = setting(
        None, "For `multistep`: when `factor` applies."
    )
    period: Span | None = setting(None, "For `cyclic`: the length of a cycle.")
    span: Span | None = setting(None, "For `cosine`: when the rate reaches `floor`.")
    factor: Positive | None = setting(
        None, "Multiplies the rate; for `cyclic`, each cycle's height."
    )
    decay: Positive | None = setting(None, "For `cyclic`: multiplies the height at each step.")
    floor: Amount | None = setting(None, "The lowest rate.")

    @model_validator(mode="after")
    def _has_the_keys_of_its_shape(self) -> Self:
        needed, optional = _SHAPES[self.name]
        for key, value in self:
            if value is None and key in needed:
                raise ValueError(f"the {self.name} schedule needs {' and '.join(needed)}")
            if value is not None and key not in (*COMMON_KEYS, *needed, *optional):
                raise ValueError(f"{key} has no meaning for the {self.name} schedule")
        if self.scaling != "linear" and self.reference_batch_size is None:
            raise ValueError("scaling needs reference_batch_size")
        return self


class LearningRate:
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
