"""Patterns over the names of weights, which are paths such as `model/hidden/kernel`."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import pairwise

from ringleader.configs.reading.document import Document, Key

_WILDCARD = re.compile(r"\*\*|\*|\?")
_MEANINGS = {"**": "(.*)", "*": "([^/]*)", "?": "([^/])"}
_SHOWN = 12


def matching(pattern: str, names: Iterable[str]) -> set[str]:
    return set(filter(_compile(pattern).search, names))


def find(document: Document, key: Key, pattern: str, names: Collection[str]) -> set[str]:
    """What the pattern at this key of a config matches, which must be something."""
    if found := matching(pattern, names):
        return found
    hint = f"did you mean {near!r}? There" if (near := _nearest(pattern, names)) else "there"
    raise document.error(key, f"{pattern!r} matches no weight; {hint} are {outline(names)}")


def select(document: Document, key: Key, patterns: list[str], names: Collection[str]) -> set[str]:
    """The names that any of the patterns listed at this key matches. Each must match some."""
    return set().union(*(find(document, (*key, n), x, names) for n, x in enumerate(patterns)))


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


def _nearest(pattern: str, names: Collection[str]) -> str | None:
    word = pattern.strip("*/").lower()
    paths = [name.split("/") for name in names]
    parts = {x for path in paths for x in (*path, *map("/".join, pairwise(path)))}
    if word and word not in parts and matching(f"*{word}*", names):
        return f"*{word}*"
    return next(iter(difflib.get_close_matches(word, sorted(parts), n=1)), None)


def _branches(names: Iterable[str]) -> Counter[str]:
    return Counter(name[: slash.end()] for name in names for slash in re.finditer("/", name))


def _compile(pattern: str) -> re.Pattern[str]:
    """It matches whole parts of a name: anywhere, or from the start if it begins with a slash."""
    pieces = re.split(f"({_WILDCARD.pattern})", pattern.strip("/"))
    body = "".join(_MEANINGS.get(piece) or re.escape(piece) for piece in pieces)
    return re.compile(f"{'^' if pattern.startswith('/') else '(?<![^/])'}{body}(?![^/])")
