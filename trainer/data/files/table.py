"""CSV tables as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path

import numpy as np

from ringleader.configs.errors import ApiError, DataError, suggestion
from ringleader.configs.reading.text import folded, read_text
from ringleader.trainer.data.retrying import retrying

MAX_BYTES = 1 << 30
NUMBER = re.compile(r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,3})?")

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50
_GROUPED = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234: a thousand, or about one?
_TOTALS = ("total", "totals", "grand total", "sum")

Rows = Iterator[tuple[int, list[str]]]


def read_table(
    path: str | Path, columns: Mapping[str, type], *, header: bool = True
) -> dict[str, np.ndarray]:
    """The named columns, each as `str`, `int` or `float`. With no header, name all, in order."""
    if not isinstance(columns, Mapping) or not columns or {*columns.values()} - {str, int, float}:
        raise ApiError('read_table takes columns such as {"file": str, "age": float, "n": int}')
    table = CsvTable.read(Path(path), list(columns), header)
    numbers = table.numbers({name: kind for name, kind in columns.items() if kind is not str})
    table.refuse_total(numbers)
    return {
        name: np.array(table.cells[name], object) if kind is str else numbers[name]
        for name, kind in columns.items()
    }


@dataclass(frozen=True)
class CsvTable:
    path: Path
    lines: list[int]  # of each row
    cells: dict[str, list[str]]  # by column

    @classmethod
    @retrying
    def read(cls, path: Path, names: Sequence[str], header: bool = True) -> "CsvTable":
        text = read_text(path, MAX_BYTES, DataError)
        rows, heading = _after_header(path, text, names) if header else _bare(path, text, names)
        keys = [_key(cell) for cell in heading]
        if twice := [name for name in names if keys.count(_key(name)) > 1]:
            raise DataError(f"{path} has two columns called {twice[0]}; rename one")
        places = {name: keys.index(_key(name)) for name in names}
        table = cls(path, [], {name: [] for name in names})
        for line, row in rows:
            # Files that were joined end to end, or pasted from a Markdown page.
            if row == heading or row == ["```"]:
                continue
            if len(row) > len(heading):
                raise DataError(
                    f"{path}:{line}: {len(row)} cells, where {len(heading)} are expected; put "
                    "quotes around a value that has a comma or other separator in it"
                )
            table.lines.append(line)
            for name, place in places.items():
                if place >= len(row) or not row[place]:
                    raise DataError(f"{path}:{line}: {name} is empty; fill it or remove the row")
                table.cells[name].append(row[place])
        if not table.lines:
            raise DataError(f"{path} has a header but no rows")
        return table

    def numbers(self, kinds: Mapping[str, type]) -> dict[str, np.ndarray]:
        """Whether 1,234 has a decimal comma is settled by the table's other numbers."""
        sure = [cell for name in kinds for cell in self.cells[name] if not _GROUPED.fullmatch(cell)]
        marks = {mark for mark in ".," if any(mark in cell for cell in sure)} or {"."}
        return {
            name: np.array([self._number(name, row, kind, marks) for row in range(len(self.lines))])
            for name, kind in kinds.items()
        }

    def refuse_total(self, numbers: Mapping[str, np.ndarray]) -> None:
        """A spreadsheet's last row may pass for an example, until its numbers are added up."""
        named = any(folded(cells[-1]).rstrip(":") in _TOTALS for cells in self.cells.values())
        sums = (np.isclose(column[:-1].sum(), column[-1], 1e-3) for column in numbers.values())
        if named and len(self.lines) > 2 and any(sums):
            raise DataError(f"{self.path}:{self.lines[-1]}: this row holds totals; remove it")

    def _number(self, name: str, row: int, kind: type, marks: set[str]) -> int | float:
        cell = self.cells[name][row]
        where = f"{self.path}:{self.lines[row]}: {name} is {cell!r}"
        if not NUMBER.fullmatch(cell):
            raise DataError(f"{where}; write a plain number, with no unit or thousands separator")
        if _GROUPED.fullmatch(cell) and (kind is int or marks != {cell[-4]}):
            raise DataError(
                f"{where}, where {cell[-4]!r} may mark decimals or thousands; write "
                f"{cell[:-4]}{cell[-3:]} or {cell[:-4]}.{cell[-3:]}0"
            )
        value = Decimal(cell.replace(",", ".").replace("\u2212", "-"))
        if abs(value) >= (2**63 if kind is int else 3e38):
            raise DataError(f"{where}, which is too large")
        if kind is int and value != int(value):
            raise DataError(f"{where}, which is not a whole number")
        return int(value) if kind is int else float(value)


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", folded(name))


def _rows(path: Path, text: str, delimiter: str, strict: bool = True) -> Rows:
    """Each row that has something in it, with its line, less any empty cells at its end."""
    lines = (match[0] for match in re.finditer(r".*\n|.+", text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            row = [cell.strip("\ufeff\0").strip() for cell in cells]
            while row and not row[-1]:
                row.pop()
            if strict and reader.line_num > line and text.count('"') % 2:
                raise DataError(f"{path}:{line}: a quotation mark opens here and never closes")
            strict &= reader.line_num == line
            if row:
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}:{line}: this is not a CSV table: {error}") from None


def _after_header(path: Path, text: str, names: Sequence[str]) -> tuple[Rows, list[str]]:
    """The header is the row that names every column, which also tells the delimiter."""
    wanted = {_key(name) for name in names}
    candidates = [
        (len(wanted & set(map(_key, row))), len(row), -number, delimiter, row)
        for delimiter in _DELIMITERS
        for number, (_, row) in enumerate(islice(_rows(path, text, delimiter, False), _TITLE_ROWS))
    ]
    if not candidates:
        raise DataError(f"{path} is empty")
    _, _, number, delimiter, heading = max(candidates, key=lambda candidate: candidate[:3])
    for name in names:
        if _key(name) not in map(_key, heading):
            raise DataError(f"{path} has no column called {name}; {suggestion(name, heading)}")
    return islice(_rows(path, text, delimiter), 1 - number, None), heading


def _bare(path: Path, text: str, names: Sequence[str]) -> tuple[Rows, list[str]]:
    # A comma comes last, since it may be a decimal mark between other delimiters.
    for delimiter in reversed(_DELIMITERS):
        first = next(_rows(path, text, delimiter, False), None)
        if first and len(first[1]) == len(names):
            return _rows(path, text, delimiter), list(names)
    raise DataError(f"{path} must start with a row of {len(names)} cells: {', '.join(names)}")
