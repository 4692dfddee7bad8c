"""Numbers as people, spreadsheets, R and pandas write them."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal

import numpy as np

from ringleader.configs.errors import DataError
from ringleader.configs.reading.text import as_typed
from ringleader.trainer.data.files.tables.table import Fill, number_for_empty

NUMBER = re.compile(r"[-+\u2212]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,3})?")
MAX_FLOAT = 3e38  # a float32's, which a model gets
# In lower case, what stands for no number in R, pandas, Excel, databases and the UCI sets.
NO_NUMBER = frozenset(("", "na", "nan", "<na>", "n/a", "#n/a", "null", "none", "\\n", "?"))

_GROUPED = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234: a thousand, or about one?
_TRUTHS = {"true": 1, "false": 0}
_ANSWERS = {"yes": 1, "no": 0, "y": 1, "n": 0, "t": 1, "f": 0}


def parse_numbers(
    columns: Mapping[str, list[str]],
    kinds: Mapping[str, type],
    where: Callable[[int], str],
    fills: Mapping[str, Fill] | None = None,
) -> dict[str, np.ndarray]:
    """Whether 1,234 has a decimal comma is settled by the other numbers.

    With no `fills`, an empty cell is as wrong as any other that holds no number.
    """
    distinct = {name: dict.fromkeys(columns[name]) for name in kinds}
    sure = "".join(c for cells in distinct.values() for c in cells if not _GROUPED.fullmatch(c))
    marks = {mark for mark in ".," if mark in sure} or {"."}
    arrays: dict[str, np.ndarray] = {}
    for name, kind in kinds.items():
        cells, values = columns[name], dict[str, float]()
        for cell in distinct[name]:
            text = as_typed(cell).lower()
            if fills is not None and text in NO_NUMBER:
                place = where(cells.index(cell))
                values[cell] = number_for_empty(place, name, kind, fills[name], cell)
                continue
            try:
                values[cell] = _number(text, kind, marks)
            except ValueError as error:
                raise DataError(f"{where(cells.index(cell))}: {name} is {cell!r}{error}") from None
        arrays[name] = np.fromiter(map(values.__getitem__, cells), kind, len(cells))
    return arrays


def _number(text: str, kind: type, marks: set[str]) -> float:
    if text in _TRUTHS or (kind is bool and text in _ANSWERS):
        return (_TRUTHS | _ANSWERS)[text]
    if kind is bool and not re.fullmatch(r"[01]([.,]0+)?", text):
        raise ValueError("; write true or false, yes or no, or 1 or 0")
    if not NUMBER.fullmatch(text):
        raise ValueError("; write a plain number, with no unit or thousands separator")
    if _GROUPED.fullmatch(text) and (kind is int or (kind is float and marks != {text[-4]})):
        raise ValueError(
            f", where {text[-4]!r} may mark decimals or thousands; write "
            f"{text[:-4]}{text[-3:]} or {text[:-4]}.{text[-3:]}0"
        )
    value = Decimal(text.replace(",", ".").replace("\u2212", "-"))
    if abs(value) >= (MAX_FLOAT if kind is float else 2**63):
        raise ValueError(", which is too large")
    if kind is not float and value != int(value):
        raise ValueError(", which is not a whole number")
    return float(value) if kind is float else int(value)
