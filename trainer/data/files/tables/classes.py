"""Classes by name: splitting a cell into names, and numbering those."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ringleader.configs.errors import DataError, suggestion
from ringleader.configs.reading.text import as_typed, folded
from ringleader.trainer.data.files.tables.numbers import NO_NUMBER, NUMBER

MAX_MARKS = 2 << 30  # images times classes

Classes = tuple[str, ...] | None
Where = Callable[[int], str]

SEPARATOR = re.compile(r"\s*[,;|]\s*| *\t\s*")
_SEPARATOR_OR_SPACE = re.compile(r"\s*[,;|]\s*|\s+")
BRACKETS = re.compile(r"\[(.*)\]", re.DOTALL)  # a list, as Python and NumPy print one
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_MARKS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}
ADVICE = "pass multi_label=True to from_images if it is several classes, or False if it is one"


class Labels(NamedTuple):
    values: np.ndarray  # a row for each of the table's
    classes: Classes = None


def numbered(labels: Sequence[str], classes: tuple[str, ...], where: Where) -> np.ndarray:
    loosely = {folded(name): number for number, name in enumerate(classes)}
    numbers = {name: number for number, name in enumerate(classes)}
    for row, label in enumerate(labels):
        if label not in numbers:
            if folded(label) not in loosely:
                several = all(folded(part) in loosely for part in words_of(label) or [label])
                hint = ADVICE if several else suggestion(label, classes)[:200]
                raise DataError(f"{where(row)}: {label!r} is not one of the classes; {hint}")
            numbers[label] = loosely[folded(label)]
    return np.array([numbers[label] for label in labels], np.int64)


def words_of(cell: str, separator: re.Pattern[str] = _SEPARATOR_OR_SPACE) -> list[str]:
    if listed := BRACKETS.fullmatch(cell):
        quoted = [single or double for single, double in _QUOTED.findall(listed[1])]
        return quoted or words_of(listed[1].strip())
    return [word.strip('"') for word in separator.split(cell)] if cell else []


def all_numbers(words: Sequence[str]) -> bool:
    given = [word for word in words if word.lower() not in NO_NUMBER]
    return bool(given) and all(map(NUMBER.fullmatch, given))


def sorted_names(names: Iterable[str], where: Callable[[str], str]) -> tuple[str, ...]:
    spellings: dict[str, str] = {}
    for name in names:
        key = " ".join(folded(name).rstrip(".").split())
        if (first := spellings.setdefault(key, name)) != name:
            raise DataError(
                f"{where(name)}: the label {name!r} is {first!r} on an earlier line; spell them "
                "alike, or pass classes=[...]"
            )
    return tuple(sorted(spellings.values()))


def multi_hot(columns: Mapping[str, list[str]], classes: Classes, where: Where) -> Labels:
    rows, found = _classes_of_rows(columns, classes)
    owners = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    labels = list(chain(*rows))

    def where_is(label: str) -> str:
        return where(owners[labels.index(label)])

    classes, distinct = classes or found, dict.fromkeys(labels)
    numbers = [label for label in distinct if NUMBER.fullmatch(label)]
    if classes is None and not distinct:
        raise DataError(f"{where(0)}: no image has a class; pass classes=() to read no labels")
    by_number = classes is None and 2 * len(numbers) > len(distinct)
    if by_number and (wrong := [x for x in distinct if not re.fullmatch("[0-9]{1,6}", x)]):
        raise DataError(
            f"{where_is(wrong[0])}: {wrong[0]!r} is no class's number; leave out multi_label to "
            "read the numbers as they are"
        )
    if by_number:
        labels = [str(int(label)) for label in labels]
        classes = tuple(map(str, range(max(map(int, distinct)) + 1)))
    classes = classes or sorted_names(distinct, where_is)
    if len(rows) * len(classes) > MAX_MARKS:
        raise DataError(
            f"{where(0)}: {len(rows):,} images of {len(classes):,} classes are past the limit of "
            f"{MAX_MARKS:,} for their product; write a reader for Data.from_index"
        )
    marks = np.zeros((len(rows), len(classes)), np.uint8)
    marks[owners, numbered(labels, classes, lambda index: where(owners[index]))] = 1
    return Labels(marks, classes)


def _classes_of_rows(
    columns: Mapping[str, list[str]], classes: Classes
) -> tuple[list[list[str]], Classes]:
    """The names in each row, and all classes if the rows are 0 or 1 for each of them."""
    typed = {cell: as_typed(cell) for cells in columns.values() for cell in set(cells)}
    known = {folded(name) for name in classes or ()}
    # Spaces separate only where nothing else does, so "sea lion|seal" is two.
    spaced = len(columns) == 1 and not any(map(SEPARATOR.search, typed.values()))
    separator = _SEPARATOR_OR_SPACE if spaced else SEPARATOR

    def split(text: str) -> list[str]:
        if folded(text) in known:
            return [text]
        return words if all_numbers(words := words_of(text)) else words_of(text, separator) or [""]

    parts = {cell: split(text) for cell, text in typed.items()}
    rows = [[w for cell in row for w in parts[cell]] for row in zip(*columns.values(), strict=True)]
    widths = {len(row) for row in rows}
    marks = all(word.lower() in _MARKS for words in parts.values() for word in words)
    if not marks or len(widths) > 1 or (width := widths.pop()) == 1:
        return [list(filter(None, row)) for row in rows], None
    names = tuple(columns) if len(columns) == width else tuple(map(str, range(width)))
    if classes and len(columns) == 1 and len(classes) == width:
        names = classes
    chosen = [[n for n, word in zip(names, r, strict=True) if _MARKS[word.lower()]] for r in rows]
    return chosen, names
