"""Settings by dotted key, such as train.optimizer.lr."""

from collections.abc import Mapping
from typing import Any

from ringleader.configs.schema import MATHEMATICS, Config


def flattened(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in data.items():
        key = f"{prefix}{name}"
        flat |= flattened(value, f"{key}.") if isinstance(value, dict) else {key: value}
    return flat


def is_mathematics(key: str) -> bool:
    """Whether the setting decides a run's result, so that no resume changes it in config.yaml."""
    section: Any = Config
    for part in key.split("."):
        if not (info := getattr(section, "model_fields", {}).get(part)):
            return False
        if MATHEMATICS in info.metadata or part == "params":
            return True
        section = info.annotation
    return False
