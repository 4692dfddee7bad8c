"""The oldest TensorFlow and Keras that the trainer runs on. A site's may have got past pip."""

import re
from collections.abc import Mapping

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


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
