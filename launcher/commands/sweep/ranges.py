"""Random search: ranges such as `log(1e-4,1e-1)`, and the points drawn from them.

The draws are frozen. Were they to change, the same command would no longer find its runs.
"""

import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from ringleader.configs.errors import UsageError
from ringleader.configs.units import counted

_KINDS = ("log", "uniform", "int")
_USAGE = "the ranges are log(LOW,HIGH), uniform(LOW,HIGH) and int(LOW,HIGH)"
_CALL = re.compile(r"\s*(\w+)\(([^()]*,[^()]*)\)\s*")
_TRIES_PER_POINT = 100


@dataclass(frozen=True)
class Range:
    kind: str
    low: float
    high: float

    @classmethod
    def read(cls, key: str, text: str) -> Self | None:
        """None for a text that is no range."""
        if not (call := _CALL.fullmatch(text)):
            return None
        kind, problem = call[1], None
        try:
            low, high = map(float, call[2].split(","))
        except ValueError:
            low = high = math.nan
        if kind not in _KINDS:
            problem = f"{_USAGE}; put text in double quotes"
        elif not math.isfinite(high - low):
            problem = f"a range takes two numbers; {_USAGE}"
        elif low >= high:
            problem = "the first number must be the lower"
        elif kind == "log" and low <= 0:
            problem = "a log range lies above 0; uniform(LOW,HIGH) need not"
        elif kind == "int" and not (low.is_integer() and high.is_integer()):
            problem = "an int range takes whole numbers"
        if problem:
            raise UsageError(f"{key}={text}: {problem}")
        return cls(kind, low, high)

    def at(self, fraction: float) -> str:
        """Rounded to be read and typed again, which still leaves hundreds of values."""
        low, high = self.low, self.high
        if self.kind == "int":
            return str(int(low) + math.floor(fraction * (high - low + 1)))
        if self.kind == "log":
            span = math.log(high) - math.log(low)
            value = math.exp(math.log(low) + fraction * span)
            scale = value * min(1.0, span)
        else:
            value, scale = low + fraction * (high - low), high - low
        return repr(min(high, max(low, round(value, 2 - math.floor(math.log10(scale))))))


Axis = Range | Sequence[str]


def refuse_range_in_list(key: str, values: Sequence[str]) -> None:
    if any(re.fullmatch(rf"({'|'.join(_KINDS)})\([^)]*", value) for value in values):
        raise UsageError(f"{key}: a range is a setting's only value, as in '{key}=log(1e-4,1e-1)'")


def draw(axes: Mapping[str, Axis], count: int) -> list[tuple[str, ...]]:
    """So many different choices of a value for each key. More of them begin with the same ones."""
    choices: dict[tuple[str, ...], None] = {}
    for number in range(_TRIES_PER_POINT * (count + 10)):
        choices[tuple(_value(axis, _fraction(key, number)) for key, axis in axes.items())] = None
        if len(choices) == count:
            return list(choices)
    raise UsageError(
        f"--random asks for {count:,} points, and these settings give only "
        f"{counted(len(choices), 'different one')}; ask for fewer, or widen a range"
    )


def _fraction(key: str, number: int) -> float:
    """In [0, 1). Each key has its own series, whatever other keys are given, in whatever order."""
    digest = hashlib.sha256(f"{key} {number}".encode()).digest()
    return int.from_bytes(digest[:6]) / (1 << 48)


def _value(axis: Axis, fraction: float) -> str:
    return axis.at(fraction) if isinstance(axis, Range) else axis[math.floor(fraction * len(axis))]
