"""The schema for people and editors: a list of every setting, and a JSON Schema."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_origin

from pydantic import BaseModel, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from ringleader.configs.reading.validation import model_in
from ringleader.configs.schema import MATHEMATICS, Config
from ringleader.configs.task_name import BUILT_IN

EXTENDS = "A config to start from: a shipped name, or a path relative to this file."
_SECTION = ["object", "null"]  # null, when all its keys are commented out


@dataclass(frozen=True)
class Setting:
    key: str
    description: str
    default: Any  # as a config would spell it; None where there is none
    mathematics: bool
    is_section: bool


def settings(
    model: type[BaseModel] = Config, prefix: str = "", marked: bool = False
) -> Iterator[Setting]:
    """Each section, followed by what it holds."""
    for name, info in model.model_fields.items():
        key = prefix + (info.alias or name)
        counts = marked or MATHEMATICS in info.metadata or key in ("task", "params")
        inner = None if get_origin(info.annotation) is dict else model_in(info.annotation)
        yield Setting(key, info.description or "", _default(info), counts, inner is not None)
        if inner:
            yield from settings(inner, f"{key}.", counts)


def json_schema() -> dict[str, Any]:
    """What one file may hold. It may extend another, so no key is required."""
    schema = Config.model_json_schema(schema_generator=_ForOneFile)
    keys = schema["properties"]
    keys["task"]["examples"] = sorted(BUILT_IN)
    keys["init_from"]["anyOf"].append({"type": "string"})
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **schema,
        "title": "Ringleader config",
        "properties": {"extends": {"type": "string", "description": EXTENDS}, **keys},
    }


def _default(info: FieldInfo) -> Any:
    if info.is_required() or info.default_factory or info.default is None:
        return None
    return TypeAdapter(info.rebuild_annotation()).dump_python(info.default, mode="json")


class _ForOneFile(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        made = super().model_schema(schema)
        made.pop("required", None)
        for name, info in schema["cls"].model_fields.items():
            key = made["properties"][info.alias or name]
            key.pop("default", None)
            if key.get("type") == "object":
                key["type"] = _SECTION
            if (default := _default(info)) is not None:
                key["default"] = default
        return made | {"type": _SECTION}

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        made = super().generate_inner(schema)
        if "lt" in made:  # pydantic leaves a bound that follows a validator under its own name
            made["exclusiveMaximum"] = made.pop("lt")
        return made

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value
