"""What makes two configs the same run: their mathematics, its hash, and how two differ."""

import hashlib
import json
import re
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from ringleader.configs.schema import MATHEMATICS, Config
from ringleader.configs.task_name import TaskName
from ringleader.configs.units import Duration

Mathematics = dict[str, Any]
GIVEN = "given"  # the value of a section that may be left out


def mathematics(config: Config) -> Mathematics:
    """By dotted key: the task, its params, and the mathematical settings not at their defaults."""
    settings = {"task": TaskName.parse(config.task).identity}
    settings |= {f"params.{name}": value for name, value in config.params.items()}
    if config.train.follows_validation:
        followed = ("every", "metric", "mode", "splits", "examples")
        settings |= {f"validate.{x}": _as_json(getattr(config.validation, x)) for x in followed}
    return settings | _changed(config, "", marked=False)


def run_hash(config: Config) -> str:
    # Nobody can tell which words of a command are mathematics. Each gets a folder of its own, but
    # --run-dir may hand one command's run to another.
    settings = mathematics(config) | ({"command": config.command} if config.command else {})
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]


def folder_name(config: Config) -> str:
    name = re.sub(r"[^\w.+=-]+", "-", config.name).strip(".-")[:60]
    return f"{name or 'run'}-{run_hash(config)}"


def default_of(key: str) -> Any:
    """What it means that a run's mathematics leaves this key out. None if no schema says."""
    section: type[BaseModel] | None = Config
    parts, default = iter(key.split(".")), None
    for part in parts:
        if section is None or (info := section.model_fields.get(part)) is None:
            return None
        kinds = (info.annotation, *get_args(info.annotation))
        section = next((x for x in kinds if isinstance(x, type) and issubclass(x, BaseModel)), None)
        default = None if section or info.is_required() else _as_json(info.default)
        if get_origin(info.annotation) is dict and next(parts, None) is not None:
            default = None
    return default


def difference(was: dict[str, Any], now: dict[str, Any], absent: str | None = None) -> list[str]:
    """One line for each key whose value differs. Without `absent`, a key left out is a default."""

    def show(settings: dict[str, Any], key: str) -> str:
        if key in settings:
            return json.dumps(settings[key], sort_keys=True)
        return absent or ("not set" if default_of(key) is None else json.dumps(default_of(key)))

    return [
        f"{key}: was {show(was, key)}, now {show(now, key)}"
        for key in sorted(was.keys() | now.keys())
        if (key in was, was.get(key)) != (key in now, now.get(key))
    ]


def _changed(section: BaseModel, prefix: str, marked: bool) -> dict[str, Any]:
    changed: dict[str, Any] = {}
    for name, value in section:
        info = type(section).model_fields.get(name)
        key = prefix + name
        counts = marked or (info is not None and MATHEMATICS in info.metadata)
        if isinstance(value, BaseModel):
            changed |= _changed(value, f"{key}.", counts)
            if counts and info is not None and info.default is None:
                changed[key] = GIVEN  # even with every key at its default, it replaces train's
        elif counts and info is not None and isinstance(value, dict) and value:
            for item_name, item in value.items():
                if isinstance(item, BaseModel):
                    changed |= _changed(item, f"{key}.{item_name}.", counts)
                else:
                    changed[f"{key}.{item_name}"] = _as_json(item)
        elif counts and (info is None or value != info.default):
            changed[key] = _as_json(value)
    return changed


def _as_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    return str(value) if isinstance(value, Duration) else value
