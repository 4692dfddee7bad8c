"""Learning-rate schedules: their settings, and the rate after a number of completed steps."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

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
    "linear": (("span",), ("floor",)),
    "wsd": (("span", "cooldown"), ("floor",)),
    "plateau": (("factor", "patience"), ("floor",)),
}
_Name = Literal[
    "constant",
    "exponential",
    "staircase",
    "multistep",
    "cyclic",
    "cosine",
    "linear",
    "wsd",
    "plateau",
]
COMMON_KEYS = ("name", "lr", "warmup", "reference_batch_size", "scaling")


class Schedule(Section):
    name: Annotated[_Name, AnyCase] = setting(
        "constant", "Such as `cosine`, `linear`, `wsd` or `plateau`."
    )
    warmup: Offset = setting(Duration.parse(0), "Learning-rate warm-up, linear.")
    reference_batch_size: Count | None = setting(
        None, "Linear scaling rule: multiplies the rate by `batch_size` over this."
    )
    scaling: Annotated[Literal["linear", "sqrt"], AnyCase] = setting(
        "linear", "Or `sqrt`, for square-root scaling."
    )
    every: Span | None = setting(None, "How often `factor` applies.")
    at: Annotated[list[Span], Field(min_length=1)] | None = setting(
        None, "Milestones of `multistep`."
    )
    period: Span | None = setting(None, "Cycle length of `cyclic`.")
    span: Span | None = setting(None, "When the rate reaches `floor`.")
    cooldown: Span | None = setting(None, "Decay phase of `wsd`.")
    patience: Count | None = setting(None, "Validations without improvement that make a `plateau`.")
    factor: Positive | None = setting(None, "Learning-rate decay factor.")
    decay: Positive | None = setting(None, "Per-step decay of `cyclic`.")
    floor: Amount | None = setting(None, "Minimum learning rate; by default 0.")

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
        if self.name == "plateau" and self.factor and self.factor >= 1:
            raise ValueError("factor multiplies the rate at a plateau, so it must be less than 1")
        return self

    def is_spent(self, step: int, epochs: Fraction) -> bool:
        """Whether the rate is 0 for good after so many steps and epochs."""
        if self.span is None or self.floor:
            return False
        return (epochs if self.span.unit == "epochs" else step) >= self.span.amount


class Plateau:
    """What the validation scores have made of a rate. Every rank gets the same scores."""

    def __init__(self, lr: float, schedule: Schedule) -> None:
        self._lr, self._schedule = lr, schedule
        self.restore({})

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.multiplier: float = saved.get("multiplier", 1.0)
        self._best = float(saved.get("best", math.inf))  # JSON holds an infinity as text
        self._waited: int = saved.get("waited", 0)
        self._step: int = saved.get("step", 0)

    def add(self, step: int, score: float) -> None:
        """The lowest score is the best. A step that a resume scores again counts once."""
        if step <= self._step:
            return
        self._step, self._waited = step, self._waited + 1
        if score < self._best:
            self._best, self._waited = score, 0
        elif self._waited >= (self._schedule.patience or 0):
            self._waited = 0
            if self._lr * self.multiplier > (self._schedule.floor or 0.0):
                self.multiplier *= self._schedule.factor or 1.0

    def state(self) -> dict[str, Any]:
        return {
            "multiplier": self.multiplier,
            "best": self._best,
            "waited": self._waited,
            "step": self._step,
        }


class LearningRate:
    """Every shape counts from step 0; the warm-up multiplies it and does not shift it."""

    def __init__(self, lr: float, schedule: Schedule, batch_size: int, per_epoch: Fraction) -> None:
        """Raises ValueError for lengths that do not fit, which their units may hide until now."""
        ratio = batch_size / (schedule.reference_batch_size or batch_size)
        self.per_epoch = per_epoch
        self.plateau = Plateau(lr, schedule) if schedule.name == "plateau" else None
        self._scale = ratio if schedule.scaling == "linear" else math.sqrt(ratio)
        self._schedule = schedule
        self._peak = lr
        span, cooldown = schedule.span, schedule.cooldown
        if span and cooldown and cooldown.in_steps(per_epoch) > span.in_steps(per_epoch):
            raise ValueError(
                f"a cooldown of {cooldown} does not fit in a span of {span}; span counts from "
                "the first step to the end of the cooldown"
            )

    def __call__(self, step: int, epochs: Fraction | None = None) -> float:
        """`epochs` are those done, which the step does not tell once the batch size has changed."""
        done, length = self._measure(self._schedule.warmup, step, epochs)
        warm = min(1.0, float(done + 1) / float(length)) if length else 1.0
        return self._scale * warm * self._shape(step, epochs)

    def _measure(
        self, duration: Duration, step: int, epochs: Fraction | None
    ) -> tuple[Fraction | int, Fraction]:
        """How far the run has come by this duration's unit, and its length, in today's steps."""
        done = epochs * self.per_epoch if epochs and duration.unit == "epochs" else step
        return done, duration.in_steps(self.per_epoch)

    def _shape(self, step: int, epochs: Fraction | None) -> float:
        schedule, name = self._schedule, self._schedule.name
        floor, factor = schedule.floor or 0.0, schedule.factor or 1.0
        height = self._peak - floor
        if self.plateau:
            return max(floor, self._peak * self.plateau.multiplier)
        if (duration := schedule.every or schedule.period or schedule.span) is None:
            marks = (self._measure(mark, step, epochs) for mark in schedule.at or ())
            return max(floor, self._peak * math.pow(factor, sum(x >= mark for x, mark in marks)))
        done, length = self._measure(duration, step, epochs)
        if name == "cosine":
            return floor + height * (1 + math.cos(math.pi * min(float(done / length), 1.0))) / 2
        if name in ("linear", "wsd"):
            fall = (schedule.cooldown or duration).in_steps(self.per_epoch)
            return floor + height * min(max(float((length - done) / fall), 0.0), 1.0)
        if name == "cyclic":
            cycle, rest = divmod(done, length)
            triangle = 1 - abs(2 * float(rest / length) - 1)
            return floor + height * triangle * factor**cycle * (schedule.decay or 1.0) ** step
        decays = float(done / length) if name == "exponential" else done // length
        return max(floor, self._peak * math.pow(factor, decays))
