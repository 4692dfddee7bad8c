"""Patterns over the names of weights, which are paths such as `model/hidden/kernel`."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

_WILDCARD = re.compile(r"\*\*|\*|\?")
_MEANINGS = {"**": "(.*)", "*": "([^/]*)", "?": "([^/])"}
_SHOWN = 12


def matching(pattern: str, names: Iterable[str]) -> set[str]:
    return set(filter(_compile(pattern).search, names))


def renamed(name: str, old: str, new: str) -> str:
    """The first match of `old` becomes `new`, whose wildcards repeat what those of `old` took."""
    if not (match := _compile(old).search(name)):
        return name
    taken = iter(match.groups())
    middle = _WILDCARD.sub(lambda _: next(taken), new)
    return "/".join(filter(None, (name[: match.start()] + middle + name[match.end() :]).split("/")))


def wildcards(pattern: str) -> int:
    return len(_WILDCARD.findall(pattern))


def outline(names: Collection[str], among: Iterable[str] = ()) -> str:
    """The names in brief: `layer/*` stands for all that `among` has in that layer."""
    inside, everywhere = _branches(names), _branches(among)
    brief = {
        next((f"{b}*" for b in _branches([name]) if 1 < inside[b] == everywhere[b]), name): None
        for name in names
    }
    more = f" and {len(brief) - _SHOWN} more" if len(brief) > _SHOWN else ""
    return ", ".join(list(brief)[:_SHOWN]) + more


def _branches(names: Iterable[str]) -> Counter[str]:
    return Counter(name[: slash.end()] for name in names for slash in re.finditer("/", name))


def _compile(pattern: str) -> re.Pattern[str]:
    """It matches whole parts of a name: anywhere, or from the start if it begins with a slash."""
    pieces = re.split(f"({_WILDCARD.pattern})", pattern.strip("/"))
    body = "".join(_MEANINGS.get(piece) or re.escape(piece) for piece in pieces)
    return re.compile(f"{'^' if pattern.startswith('/') else '(?<![^/])'}{body}(?![^/])")
