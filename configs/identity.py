"""What makes two configs the same run: their mathematics, its hash, and how two differ."""

import hashlib
import json
import re
from typing import Any

from pydantic import BaseModel

from ringleader.configs.schema import MATHEMATICS, Config
from ringleader.configs.task_name import TaskName
from ringleader.configs.units import Duration


def mathematics(config: Config) -> dict[str, Any]:
    """By dotted key: the task, its params, and the mathematical settings not at their defaults."""
    settings = {"task": TaskName.parse(config.task).identity}
    settings |= {f"params.{name}": value for name, value in config.params.items()}
    return settings | _changed(config, "", marked=False)


def run_hash(config: Config) -> str:
    # Nobody can tell which words of a command are mathematics. Each gets a folder of its own, but
    # --run-dir may hand one command's run to another.
    settings = mathematics(config) | ({"command": config.command} if config.command else {})
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]


def folder_name(config: Config) -> str:
    name = re.sub(r"[^\w.+=-]+", "-", config.name).strip(".-")[:60]
    return f"{name or 'run'}-{run_hash(config)}"


def difference(was: dict[str, Any], now: dict[str, Any], absent: str = "the default") -> list[str]:
    """One line for each key whose value differs."""

    def show(settings: dict[str, Any], key: str) -> str:
        return json.dumps(settings[key], sort_keys=True) if key in settings else absent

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
                changed[key] = "given"  # even with every key at its default, it replaces train's
        elif counts and info is not None and isinstance(value, dict) and value:
            for item_name, item in value.items():
                if isinstance(item, BaseModel):
                    changed |= _changed(item, f"{key}.{item_name}.", counts)
                else:
                    changed[f"{key}.{item_name}"] = item
        elif counts and (info is None or value != info.default):
            changed[key] = _as_json(value)
    return changed


def _as_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    return str(value) if isinstance(value, Duration) else value
