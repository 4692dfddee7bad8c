"""A document checked against a pydantic model, with errors that name file, line and remedy."""

import re
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ringleader.configs.errors import UsageError, suggestion
from ringleader.configs.reading.document import Document, Key, dotted

Model = TypeVar("Model", bound=BaseModel)

_SHOWN = 20

# What other trainers call a setting, where its spelling would not lead to ours.
_OTHER_NAMES = {
    r"(num_|max_|num_train_)?(epochs|steps)": "train.length",
    r"learning_rate": "train.optimizer.lr",
    r"(lr_)?scheduler": "train.schedule",
    r"(use_)?ema(_decay|_momentum)?": "train.moving_average",
    r".*accum.*": "train.max_micro_batch",
    r".*clip.*|max_grad_norm": "train.clip_norm",
    r"amp|fp16|bf16": "train.precision",
    r"early_?stop.*": "validate.patience",
    r"monitor": "validate.metric",
}


def validate(model: type[Model], document: Document, key: Key = (), data: Any = None) -> Model:
    """Check the whole document, or `data`, which stands at `key` in it."""
    try:
        return model.model_validate(document.data if data is None else data)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, so unknown keys come first.
        problems = sorted(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
        lines = [_describe(model, document, key, problem) for problem in problems[:_SHOWN]]
        if problems[_SHOWN:]:
            lines.append(f"and {len(problems) - _SHOWN:,} more")
        raise UsageError("\n".join(dict.fromkeys(lines))) from None


def _describe(model: type[BaseModel], document: Document, base: Key, problem: ErrorDetails) -> str:
    key = (*base, *problem["loc"])
    where, name, given = document.where(key), dotted(key), problem["input"]
    match problem["type"]:
        case "extra_forbidden":
            return f"{where}: unknown key {name}; {_right_key(model, base, problem['loc'])}"
        case "missing":
            return f"{where}: {name} is required"
        case _ if given is None and problem["loc"]:
            message = "it has no value; give one, or remove the line"
        case "literal_error":
            choices = problem["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            message = f"unknown value {given!r}; {suggestion(str(given), choices)}"
        case "value_error":
            message = str(problem["ctx"]["error"])
        case "model_type" | "dict_type":
            message = f"expected settings in the form {{key: value}}, not {given!r}"
        case _:
            message = f"{problem['msg'].removeprefix('Input ')}, not {given!r}"
    if isinstance(given, str) and re.match(r"\d+,\d", given):
        message += "; write a decimal point, and no thousands separator"
    return f"{where}: {name}: {message}" if name else f"{where}: {message}"


def _right_key(model: type[BaseModel], base: Key, location: Key) -> str:
    word, section = str(location[-1]), model
    for part in location[:-1]:
        section = _fields(section).get(str(part)) or section
    keys = _keys(model, base, ())
    for key in keys:
        if key[-1] == word or dotted(key) == word:
            nested = " (as nested keys)" if "." in word else ""
            return f"did you mean {dotted(key)}{nested}?"
    for pattern, ours in _OTHER_NAMES.items():
        if re.fullmatch(pattern, word.lower()) and ours in map(dotted, keys):
            return f"did you mean {ours}?"
    return suggestion(word, _fields(section))


def _fields(model: type[BaseModel]) -> dict[str, type[BaseModel] | None]:
    """Each key as users write it, and the section that it opens, if any."""
    fields = model.model_fields.items()
    return {info.alias or name: model_in(info.annotation) for name, info in fields}


def _keys(model: type[BaseModel], base: Key, parents: tuple[type, ...]) -> list[Key]:
    """Every key of a model, the outer ones first."""
    keys: list[Key] = [(*base, name) for name in _fields(model)]
    for name, inner in _fields(model).items():
        if inner is not None and inner not in parents:
            keys += _keys(inner, (*base, name), (*parents, model))
    return keys


def model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(model_in, get_args(annotation))), None)
