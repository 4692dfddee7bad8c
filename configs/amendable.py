"""Which of a run's mathematics may change in mid-run, and the way back from there to a config."""

import json
import re
from typing import Any

from ringleader.configs.identity import GIVEN, Mathematics, default_of, mathematics
from ringleader.configs.schema import Config, Train, Validate

# None of these has a variable in a checkpoint.
_AMENDABLE = re.compile(
    r"train\.(batch_size|weight_decay|no_decay"
    r"|(objectives\..+\.)?(schedule(\.\w+)?|clip_norm|optimizer(\.lr|\.weight_decay)?))"
)
_SECTIONS = (
    *("batch_size", "weight_decay", "no_decay"),
    *("schedule", "clip_norm", "optimizer", "objectives"),
)
_OF_OBJECTIVE = re.compile(r"(objectives)\.(.+?)\.(optimizer|schedule|clip_norm|every)(?:\.(.+))?")


def is_amendable(override: str) -> bool:
    """By its key alone. Some of that key's values may yet not be."""
    top, name, *_ = f"{override.partition('=')[0].strip()}.".split(".")
    return top == "train" and name in ("", *_SECTIONS)


def changes(was: Mathematics, now: Mathematics) -> dict[str, tuple[Any, Any]]:
    """Both values of each setting under `train` that differs."""
    keys = sorted(key for key in was.keys() | now.keys() if key.startswith("train."))
    both = {key: (was.get(key, default_of(key)), now.get(key, default_of(key))) for key in keys}
    return {key: pair for key, pair in both.items() if pair[0] != pair[1]}


def inherited(settings: Mathematics, other: Mathematics) -> Mathematics:
    """An objective whose own optimizer or schedule is only in `other` gets a copy of train's."""
    filled = dict(settings)
    for section in (key for key, x in other.items() if x == GIVEN and key not in settings):
        shared = f"train.{section.rpartition('.')[2]}"
        keys = [key for key in settings if key.startswith(f"{shared}.")]
        filled |= {section: GIVEN} | {section + x.removeprefix(shared): settings[x] for x in keys}
    return filled


def comparable(was: Mathematics, now: Mathematics) -> tuple[Mathematics, Mathematics]:
    """Without the keys that only come and go with a schedule that follows the validation."""
    lone = {key for key in was.keys() ^ now.keys() if key.startswith("validate.")}
    one, other = ({key: x for key, x in each.items() if key not in lone} for each in (was, now))
    return one, other


def obstacles(was: Mathematics, now: Mathematics) -> list[str]:
    """The keys that differ and cannot be amended."""
    one, other = map(_fixed, comparable(was, now))
    return [
        key
        for key in sorted(one.keys() | other.keys())
        if (key in one, one.get(key)) != (key in other, other.get(key))
    ]


def as_overrides(was: Mathematics, now: Mathematics) -> list[str]:
    """The words that amend a config with the one mathematics to the other."""
    settings = {key: value for key, (_, value) in changes(was, now).items()}
    words: dict[str, Any] = {}
    for key, value in settings.items():
        section = key.rpartition(".")[0]
        if section.endswith(".schedule") and f"{section}.name" in settings:
            # Another name drops the old shape's keys, so it comes first and the others follow.
            words[f"{section}.name"] = settings[f"{section}.name"]
            words |= {own: now[own] for own in now if own.startswith(f"{section}.")}
            if value is None and key != f"{section}.reference_batch_size":
                continue
        words[key] = {} if value == GIVEN else value
    words |= {key: x for key, x in now.items() if key.startswith("validate.") and was.get(key) != x}
    gone = tuple(f"{key}." for key, value in settings.items() if value is None)
    return [f"{key}={spelt(value)}" for key, value in words.items() if not key.startswith(gone)]


def spelt(value: Any) -> str:
    """As one would type it in an override."""
    plain = isinstance(value, str) and re.fullmatch(r"[a-z]+|[\d.]+ [a-z]+", value)
    return value if plain else json.dumps(value, ensure_ascii=False)


def with_mathematics(config: Config, wanted: Mathematics) -> Config:
    """The config with the amendable settings that `wanted` has, and the defaults for the others."""
    if mathematics(config) == wanted:
        return config
    train = config.train.model_dump(mode="json", exclude=set(_SECTIONS))
    validation = config.validation.model_dump(mode="json")
    for key, value in wanted.items():
        top, _, rest = key.partition(".")
        if top == "validate":
            validation[rest] = value
        elif top == "train" and rest.partition(".")[0] in _SECTIONS:
            own = _OF_OBJECTIVE.fullmatch(rest)
            *parents, name = filter(None, own.groups()) if own else rest.split(".")
            place = train
            for parent in parents:
                place = place.setdefault(parent, {})
            place.setdefault(name, {} if value == GIVEN else value)
    sections = {"train": Train(**train), "validation": Validate(**validation)}
    return config.model_copy(update=sections)


def _fixed(settings: Mathematics) -> Mathematics:
    """An objective may get an optimizer of its own, or lose it, if that is of train's kind."""
    fixed = {key: value for key, value in settings.items() if not _AMENDABLE.fullmatch(key)}

    def kind(section: str) -> Mathematics:
        inside = {key: x for key, x in fixed.items() if key.startswith(f"{section}.")}
        return {key.removeprefix(section): value for key, value in inside.items()}

    for section in [key for key in settings if re.fullmatch(r"train\..+\.optimizer", key)]:
        if kind(section) != kind("train.optimizer"):
            fixed[section] = GIVEN
        else:
            fixed = {key: x for key, x in fixed.items() if not key.startswith(f"{section}.")}
    return fixed
