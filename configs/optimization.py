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
    setting,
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

    name: Annotated[Text, AnyCase] = setting(
        "adam", "Such as `sgd` or `adamw`, in any letter case."
    )
    lr: Amount = setting(1e-3, "The learning rate, before the schedule.")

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


class Objective(Section):
    """One objective's own settings. What it leaves out comes from `train`."""

    optimizer: Optimizer | None = setting(None, "In place of `train.optimizer`.")
    schedule: Schedule | None = setting(None, "In place of `train.schedule`.")
    clip_norm: Positive | None = setting(None, "In place of `train.clip_norm`.")
    every: Count = setting(1, "Update at every k-th step.")
