"""The settings of an optimizer, its schedule and an objective."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from ringleader.configs.fields import (
    Amount,
    AnyCase,
    Count,
    Free,
    Offset,
    Positive,
    Section,
    Span,
    Text,
)
from ringleader.configs.units import Duration

# Keras options that would act on one rank's terms, and the setting that does the job instead.
_OURS = {
    "learning_rate": "lr",
    "clipnorm": "train.clip_norm",
    "clipvalue": "train.clip_norm",
    "global_clipnorm": "train.clip_norm",
    "use_ema": "train.moving_average",
    "ema_momentum": "train.moving_average",
    "ema_overwrite_frequency": "train.moving_average",
    "gradient_accumulation_steps": "train.max_micro_batch",
    "loss_scale_factor": "train.precision",
}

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


class Optimizer(Section):
    """Any Keras optimizer by name. Further keys go to its constructor."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Free] = Field(init=False)

    name: Annotated[Text, AnyCase] = "adam"
    lr: Amount = 1e-3

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @model_validator(mode="after")
    def _leaves_the_trainer_its_work(self) -> Self:
        for option in self.options.keys() & _OURS.keys():
            raise ValueError(f"{option} is not passed to Keras; use {_OURS[option]}")
        return self


class Schedule(Section):
    name: Annotated[
        Literal["constant", "exponential", "staircase", "multistep", "cyclic", "cosine"], AnyCase
    ] = "constant"
    warmup: Offset = Duration.parse(0)
    reference_batch_size: Count | None = None
    scaling: Annotated[Literal["linear", "sqrt"], AnyCase] = "linear"
    every: Span | None = None
    at: Annotated[list[Span], Field(min_length=1)] | None = None
    period: Span | None = None
    span: Span | None = None
    factor: Positive | None = None
    decay: Positive | None = None
    floor: Amount | None = None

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


class Objective(Section):
    """One objective's own settings. What it leaves out comes from `train`."""

    optimizer: Optimizer | None = None
    schedule: Schedule | None = None
    clip_norm: Positive | None = None
    every: Count = 1
