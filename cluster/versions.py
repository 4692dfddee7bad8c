"""Versions of TensorFlow, Keras and NumPy that do not serve, and that may have got past pip."""

import re
from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version

OLDEST = {"tensorflow": "2.16", "keras": "3.11"}


def too_old(versions: Mapping[str, str]) -> str | None:
    """What is wrong with these versions, by package, and what to do about it."""
    for name, oldest in OLDEST.items():
        if name in versions and _release(versions[name]) < _release(oldest):
            return (
                f"tasks and `distribute` need {name} {oldest} or later, with Keras 3, and this is "
                f"{versions[name]}; upgrade it, or start a Horovod script with `run -- COMMAND`"
            )
    return None


def cannot_save() -> str | None:
    """pip pairs these beside TensorFlow 2.16 and 2.17, and a script would fail only at its end."""
    try:
        if version("keras") != "3.16.0" or not version("numpy").startswith("1."):
            return None
    except PackageNotFoundError:
        return None
    return (
        "Keras 3.16.0 cannot save a model with NumPy 1, except in a task or after trainer.init(); "
        'run `pip install "keras<3.16"`'
    )


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
