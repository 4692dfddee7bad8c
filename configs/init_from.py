"""The settings for transfer learning. docs/fine-tuning.md describes them."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from ringleader.configs.fields import OneOrMany, OrEmpty, Section, Text, setting

Filled = Annotated[Text, Field(min_length=1)]
Patterns = Annotated[list[Filled], OneOrMany, BeforeValidator(lambda x: [] if x is None else x)]


class InitFrom(Section):
    path: Filled = setting(
        ..., "A run, a checkpoint, a `.keras` or `.weights.h5` file, or a TensorFlow checkpoint."
    )
    checkpoint: Literal["latest", "best"] | int = setting(
        "latest", "Or `best`, or the newest at or before a step."
    )
    include: Patterns = setting([], "Patterns of weights to load; by default all.")
    exclude: Patterns = setting([], "Patterns of weights not to load.")
    rename: Annotated[dict[Filled, Text], OrEmpty] = setting(
        {}, "Patterns of the source's names, each with the task's name."
    )
    freeze: Patterns = setting([], "Patterns of weights never to train.")
    optimizer: bool = setting(
        False, "Also load optimizer state and loss scale, from Ringleader's checkpoints."
    )
    step: bool = setting(False, "Continue the schedule and the data from the source's step.")

    @model_validator(mode="before")
    @classmethod
    def _text_means_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | int | float) else value

    @field_validator("checkpoint", mode="before")
    @classmethod
    def _one_message_for_three_choices(cls, value: object) -> object:
        word = str(value).strip().lower()
        if word not in ("latest", "best") and not word.isdecimal():
            raise ValueError(f"expected latest, best or a step, not {value!r}")
        return int(word) if word.isdecimal() else word

    @field_validator("step", mode="before")
    @classmethod
    def _step_is_no_number(cls, value: object) -> object:
        if isinstance(value, int) and not isinstance(value, bool):
            raise ValueError(
                "true or false says whether to go on from the source's step; "
                f"init_from.checkpoint: {value} chooses a checkpoint"
            )
        return value
