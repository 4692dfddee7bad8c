"""The settings for starting from other weights. docs/fine-tuning.md describes them."""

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
        "latest", "For a run: `latest`, `best` or a step."
    )
    include: Patterns = setting([], "Patterns of the weights to load; by default all.")
    exclude: Patterns = setting([], "Patterns of the weights to leave fresh.")
    rename: Annotated[dict[Filled, Text], OrEmpty] = setting(
        {}, "Patterns of the source's names, each with the task's name."
    )
    freeze: Patterns = setting([], "Patterns of the weights that are not trained.")
    optimizer: bool = setting(False, "Also take the optimizer's slots.")
    step: bool = setting(False, "Go on from the source's step.")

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
