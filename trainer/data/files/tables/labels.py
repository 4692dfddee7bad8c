"""What the text beside each image's name means: a class, a number, or several of either."""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from unicodedata import normalize

import numpy as np

from ringleader.configs.errors import DataError
from ringleader.configs.reading.text import as_typed, note
from ringleader.trainer.data.files.tables.classes import (
    ADVICE,
    BRACKETS,
    SEPARATOR,
    Classes,
    Labels,
    Where,
    all_numbers,
    multi_hot,
    numbered,
    sorted_names,
    words_of,
)
from ringleader.trainer.data.files.tables.numbers import NUMBER, parse_numbers
from ringleader.trainer.data.files.tables.table import DataTable

_IN_THE_FILE = "for pack or a built-in task, join the words of one class with _"
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([ ,]\d{3}){1,2}([.,]\d+)?")
_RANGE = re.compile(r"\D*[\d.]+ (-|\u2013|to|x|by|/) [\d.]+\D*")  # a class, such as "18 to 24"


def read_labels(table: DataTable, classes: Classes, multi_label: bool | None) -> Labels:
    """From all of the table's columns but the first."""
    columns = {name: table.cells(name) for name in table.names[1:]}
    if multi_label:
        return multi_hot(columns, classes, table.where)
    for name, cells in columns.items():
        if "" in cells and table.is_list:
            file = table.cells(table.names[0])[row := cells.index("")]
            raise DataError(f"{table.where(row)}: {file!r} has no label, but other lines do")
        if "" in cells:
            raise DataError(
                f"{table.where(cells.index(''))}: {name} is empty; fill it or remove the row. "
                "With multi_label=True an image may have no class, and classes=() reads no labels"
            )
    if len(columns) > 1:
        return Labels(np.stack(list(_numbers(columns, table.where).values()), axis=1))
    ((name, cells),) = columns.items()
    if classes is not None:
        return Labels(numbered(cells, classes, table.where), classes)
    typed = {cell: as_typed(cell) for cell in dict.fromkeys(cells)}
    cells = [typed[cell] for cell in cells]
    counts = Counter(cells)
    split = _splitter(counts, table) if multi_label is None else lambda cell: [cell]
    parts = {cell: split(cell) for cell in counts}
    # Mostly, not only: one "n/a" among numbers is a mistake, and must not turn them into names.
    if 2 * sum(count for cell, count in counts.items() if all_numbers(parts[cell])) > len(cells):
        if multi_label is None:
            _check_grouping(table, cells, parts)
        return Labels(_rows_of_numbers(name, cells, parts, table.where))
    if multi_label is None:
        _check_single_names(table, cells, counts)
    classes = sorted_names(counts, lambda label: table.where(cells.index(label)))
    _note_other_order(table, typed, classes)
    return Labels(numbered(cells, classes, table.where), classes)


def _note_other_order(table: DataTable, typed: Mapping[str, str], classes: Sequence[str]) -> None:
    """A saved model may have numbered the classes by their stored spellings."""
    stored = sorted(typed, key=partial(normalize, "NFC"))
    if list(dict.fromkeys(map(typed.get, stored))) != list(classes):
        odd = next(cell for cell in stored if typed[cell] != normalize("NFC", cell))
        note(
            f"{table.path}: the label {odd!a} is sorted as {typed[odd]!a}, which changes the "
            "classes' numbers; to go on with a model that has the other order, pass it as "
            "classes=[...]"
        )


def _splitter(cells: Iterable[str], table: DataTable) -> Callable[[str], list[str]]:
    """A comma marks decimals if it can in every cell, and does not also follow the file's name."""
    commas = [word for cell in cells if "," in cell for word in re.split(r"[\s;|]+", cell)]
    decimal = [bool(NUMBER.fullmatch(w)) and w[-1] != "," for w in commas if "," in w]
    if (table.is_list and table.delimiter == ",") or 2 * sum(decimal) <= len(decimal):
        return words_of
    if any(word.count(",") > 1 for word in commas):
        return words_of
    return lambda cell: words_of(cell, re.compile(r"\s*[;|]\s*|\s+"))


def _numbers(columns: Mapping[str, list[str]], where: Where) -> dict[str, np.ndarray]:
    words = {word for cells in columns.values() for word in cells}
    kind = float if any(re.search(r"[.,]|\d[eE]", word) for word in words) else int
    return parse_numbers(columns, dict.fromkeys(columns, kind), where)


def _rows_of_numbers(
    name: str, cells: list[str], parts: Mapping[str, list[str]], where: Where
) -> np.ndarray:
    rows = [parts[cell] if all_numbers(parts[cell]) else [cell] for cell in cells]
    width = len(rows[0])
    if (odd := next((row for row, r in enumerate(rows) if len(r) != width), None)) is not None:
        if words := [row for row, cell in enumerate(cells) if not all_numbers(parts[cell])]:
            raise DataError(f"{where(words[0])}: {name} is {cells[words[0]]!r}, among numbers")
        raise DataError(
            f"{where(odd)}: {name} is {cells[odd]!r}, but the first row's is {cells[0]!r}; every "
            "image needs as many numbers. Pass multi_label=True to from_images if they are "
            "classes; for boxes, write a reader for Data.from_index"
        )
    flat = _numbers({name: list(chain(*rows))}, lambda index: where(index // width))[name]
    return flat if width == 1 else flat.reshape(-1, width)


def _check_grouping(table: DataTable, cells: list[str], parts: Mapping[str, list[str]]) -> None:
    """Whether 1 234 and 3,7 are one number or two."""
    several = [cell for cell, words in parts.items() if len(words) > 1]
    further_cells = table.is_list and any(table.delimiter in cell for cell in several)
    if several and not further_cells and all(map(_THOUSANDS.fullmatch, several)):
        raise DataError(
            f"{table.where(cells.index(several[0]))}: {several[0]!r} may be one number or "
            "several; leave out thousands separators, or put [brackets] around several numbers"
        )
    decimals = [cell for cell, words in parts.items() if "," in "".join(words)]
    if decimals and table.delimiter != ";":
        note(
            f"{table.where(cells.index(decimals[0]))}: {decimals[0]!r} is read with a decimal "
            "comma; if it separates numbers, put a space after it"
        )


def _check_single_names(table: DataTable, cells: list[str], counts: Mapping[str, int]) -> None:
    """Refuses names that are evidently several. "hot dog" beside "dog" may be either."""
    words = {cell: frozenset(filter(None, words_of(cell))) for cell in counts}
    if not (several := [cell for cell in counts if words_of(cell) != [cell]]):
        return

    def mostly(test: Callable[[str], object]) -> str | None:
        found = [cell for cell in several if test(cell)]
        return found[0] if 2 * sum(counts[cell] for cell in found) > len(cells) else None

    def about(label: str) -> str:
        return f"{table.where(cells.index(label))}: the label {label!r}"

    if mixed := mostly(_has_several_numbers):
        raise DataError(
            f"{about(mixed)} mixes names and numbers; give each a column of a table and name "
            "those to read, or pass multi_label=False to from_images if it is one class's name"
        )
    uses = Counter(chain(*words.values()))
    combined, unions = None, []
    # "ace of spades" has more labels than words too, but none of them lies within another.
    if len(counts) > len(uses):
        sets = Counter(words.values())
        unions = [cell for cell in several if _is_union(words[cell], sets)]
        combined = next((cell for cell in several if sets[words[cell]] > 1), None)
    # Among many classes, an "orange juice" beside "orange" and "juice" is no evidence.
    if 5 * len(unions) >= len(counts):
        combined = unions[0]
    # In prose, as in "tench, Tinca tinca", a space follows the comma.
    pieces = {cell: words_of(cell, SEPARATOR) for cell in several if re.search(r"[,;|\t]\S", cell)}
    combined = combined or next((c for c in pieces if any(p in counts for p in pieces[c])), None)
    if table.is_list and table.delimiter != " ":
        combined = combined or mostly(lambda cell: cell in pieces and table.delimiter in cell)
    if label := mostly(BRACKETS.fullmatch) or combined:
        raise DataError(f"{about(label)} looks like several; {ADVICE}; {_IN_THE_FILE}")
    shared = (cell for cell in several if any(uses[word] > 1 for word in words[cell]))
    if label := next(chain(unions, filter(SEPARATOR.search, several), shared), None):
        note(f"{about(label)} is read as one class; {ADVICE}")


def _has_several_numbers(cell: str) -> bool:
    numbers = sum(bool(NUMBER.fullmatch(word)) for word in words_of(cell))
    return numbers > 1 and not _RANGE.fullmatch(cell)


def _is_union(words: frozenset[str], labels: Container[frozenset[str]]) -> bool:
    """Of shorter labels. "Banana Red" beside "Banana" is none, unless there is a "Red" too."""
    parts = (part for word in words for part in (words - {word}, frozenset([word])))
    return words == {word for part in parts if part != words and part in labels for word in part}
