"""Lengths of training, spans of time, and Slurm's spellings of time and memory."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from ringleader.configs.errors import suggestion

_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_QUANTITY = re.compile(r"((?:\d{1,18}(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,2})?)\s*([a-z]*)")
_SLURM_TIME = re.compile(r"(?:(\d{1,6})-)?(\d{1,9})(?::(\d{1,2}))?(?::(\d{1,2}))?")
_MEMORY = re.compile(r"(\d{1,12}(?:\.\d+)?)\s*(?:([kmgt])i?b?)?")


@dataclass(frozen=True)
class Duration:
    """A length of training. The amount is exact, so that 0.1 epochs never drifts."""

    amount: Fraction
    unit: Literal["steps", "epochs", "seconds"]

    @classmethod
    def parse(cls, value: object) -> "Duration":
        if isinstance(value, Duration):
            return value
        amount, unit = _quantity(value, "500 (steps), 0.5 epochs or 10 min")
        if unit in ("", "step", "steps"):
            if amount.denominator != 1:
                raise ValueError(f"{value} is not a whole number of steps; is a unit missing?")
            return cls(amount, "steps")
        if unit in ("epoch", "epochs"):
            return cls(amount, "epochs")
        if unit in _SECONDS:
            return cls(amount * _SECONDS[unit], "seconds")
        units = ("steps", "epochs", "sec", "min", "hours", "days")
        raise ValueError(f"unknown unit {unit!r}; {suggestion(unit, units)}")

    def in_steps(self, steps_per_epoch: Fraction) -> Fraction:
        if self.unit == "seconds":
            raise ValueError(f"{self} has no length in steps")
        return self.amount * steps_per_epoch if self.unit == "epochs" else self.amount

    def __str__(self) -> str:
        if self.unit == "seconds":
            return format_seconds(float(self.amount))
        return f"{float(self.amount):.15g} {self.unit[:-1] if self.amount == 1 else self.unit}"


def parse_seconds(value: object) -> float:
    """A span of time with a unit (`90 s`), or in one of Slurm's spellings that has a `:` or `-`."""
    text = str(value).strip()
    if not text.isdigit() and (match := _SLURM_TIME.fullmatch(text)):
        days, *parts = match.groups()
        given = [int(part) for part in parts if part is not None]
        # Slurm reads 1:30 as minutes and seconds, but 0-1:30 as hours and minutes.
        scales = (60, 1) if days is None and len(given) == 2 else (3600, 60, 1)
        return int(days or 0) * 86400 + sum(a * b for a, b in zip(given, scales, strict=False))
    amount, unit = _quantity(value, "90 s, 5 min, 12 hours or 12:00:00")
    if not unit and amount:
        raise ValueError(f"{value} needs a unit, as in {value} s or {value} min")
    if unit and unit not in _SECONDS:
        raise ValueError(f"{unit!r} is not a unit of time; use s, min, hours or days")
    return float(amount * _SECONDS.get(unit, 1))


def parse_time_limit(value: object) -> float:
    """Like `parse_seconds`, but a bare number is minutes, as it is to Slurm."""
    return parse_seconds(f"{value} min" if str(value).strip().isdigit() else value)


def parse_megabytes(value: object) -> int:
    """Slurm's memory spellings: megabytes, or a number with K, M, G or T."""
    match = _MEMORY.fullmatch(str(value).strip().lower())
    if match is None:
        raise ValueError(f"{value!r} is not an amount of memory, such as 4000M or 64G")
    return math.ceil(Fraction(match[1]) * Fraction(1024) ** ("kmgt".index(match[2] or "m") - 1))


def format_seconds(seconds: float) -> str:
    """The shortest exact spelling that `parse_seconds` reads back."""
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds and seconds % size == 0:
            return f"{seconds / size:.15g} {unit}"
    return f"{seconds:.15g} s"


def slurm_time(seconds: float) -> str:
    minutes, second = divmod(math.ceil(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    return f"{f'{days}-' if days else ''}{hour:02}:{minute:02}:{second:02}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def in_words(seconds: float) -> str:
    """For example `1 day 12 hours`."""
    rest, words = round(seconds), []
    for unit, size in (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1)):
        count, rest = divmod(rest, size)
        if count:
            words.append(counted(count, unit))
    return " ".join(words) or "0 seconds"


def _quantity(value: object, examples: str) -> tuple[Fraction, str]:
    match = _QUANTITY.fullmatch(str(value).strip().lower())
    if match is None:
        raise ValueError(f"{value!r} is not a duration, such as {examples}")
    return Fraction(match[1]), match[2]
