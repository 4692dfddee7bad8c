"""The settings of an optimizer and of an objective."""

from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, model_validator

from ringleader.configs.fields import Amount, AnyCase, Count, Free, Positive, Section, Text, setting
from ringleader.configs.schedules import Schedule

# Keras options that would act on one rank's terms, and the setting that does the job instead.
_OURS = {
    "learning_rate": "lr",
    "clipnorm": "train.clip_norm",
    "clipvalue": "train.clip_norm",
    "global_clipnorm": "train.clip_norm",
    "exclude_from_weight_decay": "train.no_decay",
    "use_ema": "train.moving_average",
    "ema_momentum": "train.moving_average",
    "ema_overwrite_frequency": "train.moving_average",
    "gradient_accumulation_steps": "train.max_micro_batch",
    "loss_scale_factor": "train.precision",
}


class Optimizer(Section):
    """Any Keras optimizer by name. Further keys go to its constructor."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Free] = Field(init=False)

    name: Annotated[Text, AnyCase] = setting("adam", "Such as `sgd` or `adamw`.")
    lr: Amount = setting(1e-3, "Learning rate, before the schedule.")

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @model_validator(mode="after")
    def _leaves_the_trainer_its_work(self) -> Self:
        for option in self.options.keys() & _OURS.keys():
            raise ValueError(f"{option} is not passed to Keras; use {_OURS[option]}")
        return self


class ObjectiveSettings(Section):
    """One objective's own settings. What it leaves out comes from `train`."""

    optimizer: Optimizer | None = setting(None, "In place of `train.optimizer`.")
    schedule: Schedule | None = setting(None, "In place of `train.schedule`.")
    clip_norm: Positive | None = setting(None, "In place of `train.clip_norm`.")
    every: Count = setting(1, "Update at every k-th step.")
