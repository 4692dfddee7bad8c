"""The kinds of value that settings have, shared by run configs and site profiles."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from ringleader.configs.units import (
    Duration,
    format_seconds,
    parse_megabytes,
    parse_seconds,
    parse_time_limit,
)

# Splits, metrics and pictures give their names to files and to CSV headers, where a leading = or -
# would start a formula.
NAME = re.compile(r"\w[\w .@+-]{0,99}")


class Section(BaseModel):
    """A group of settings that refuses unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_means_defaults(cls, value: Any) -> Any:
        return {} if value is None else value


def setting(default: Any, description: str) -> Any:
    """`...` as the default makes it required."""
    return Field(default, description=description)


def section(kind: type[Section], description: str, alias: str | None = None) -> Any:
    return Field(default_factory=kind, description=description, alias=alias)


def _as_written(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return getattr(value, "text", str(value)) if isinstance(value, int | float) else value


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("text cannot hold a NUL character")
    return text


def _not_a_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}")
    return value


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if hasattr(value, "text"):
        return int(value) if isinstance(value, int) else float(value)
    return value


def _positive(duration: Duration) -> Duration:
    if not duration.amount:
        raise ValueError("must be more than zero")
    return duration


def _auto_or_interval(value: Any) -> Duration | str:
    return "auto" if lower_case(value) == "auto" else _positive(Duration.parse(value))


def _not_timed(duration: Duration) -> Duration:
    if duration.unit == "seconds":
        raise ValueError("give this in steps or epochs: the result may not depend on the clock")
    return duration


def _names(names: list[str]) -> list[str]:
    for name in names:
        if not NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot name a split; use letters, digits, - and _")
    return list(dict.fromkeys(names))


def _one_message_for_three_choices(value: object) -> object:
    word = str(value).lower()
    if word not in ("auto", "true", "false", "yes", "no", "on", "off"):
        raise ValueError(f"expected auto, true or false, not {value!r}")
    return word


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def none_is_empty(value: Any) -> Any:
    return {} if value is None else value


AnyCase = BeforeValidator(lower_case)
OrEmpty = BeforeValidator(none_is_empty)
OneOrMany = BeforeValidator(_one_or_many, json_schema_input_type=str | list[str])

_AsWritten = BeforeValidator(_as_written, json_schema_input_type=str | float)
Text = Annotated[str, _AsWritten, AfterValidator(_no_nul)]
Prose = Annotated[Text, BeforeValidator(lambda text: "" if text is None else text)]
Splits = Annotated[list[Text], OneOrMany, AfterValidator(_names)]
Switch = Annotated[bool | Literal["auto"], BeforeValidator(_one_message_for_three_choices)]
Free = Annotated[Any, AfterValidator(_plain)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_not_a_truth_value)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_not_a_truth_value)]
Number = Annotated[float, BeforeValidator(_not_a_truth_value)]
Amount = Annotated[float, Field(ge=0), BeforeValidator(_not_a_truth_value)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_not_a_truth_value)]

_Duration = Annotated[
    Duration,
    PlainValidator(Duration.parse, json_schema_input_type=int | str),
    PlainSerializer(str, return_type=str),
]
Interval = Annotated[_Duration, AfterValidator(_positive)]
AutoInterval = Annotated[
    Duration | Literal["auto"],
    PlainValidator(_auto_or_interval, json_schema_input_type=int | str),
    PlainSerializer(str, return_type=str),
]
Offset = Annotated[_Duration, AfterValidator(_not_timed)]
Span = Annotated[Offset, AfterValidator(_positive)]

_AS_TIME = PlainSerializer(format_seconds, return_type=str)
Seconds = Annotated[float, Field(gt=0), BeforeValidator(parse_seconds, str), _AS_TIME]
TimeLimit = Annotated[float, Field(gt=0), BeforeValidator(parse_time_limit, int | str), _AS_TIME]
Megabytes = Annotated[int, BeforeValidator(parse_megabytes, int | str)]
