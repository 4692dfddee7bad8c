"""CSV tables as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ringleader.configs.errors import DataError
from ringleader.configs.reading.text import folded, read_text
from ringleader.trainer.data.files.tables.numbers import parse_numbers
from ringleader.trainer.data.files.tables.table import DataTable, Fill, MissingColumn, column_key
from ringleader.trainer.data.retrying import retrying

MAX_BYTES = 1 << 30

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50
_TOTALS = ("total", "totals", "grand total", "sum")


class _Row(NamedTuple):
    line: int
    cells: list[str]  # less any empty ones at the end
    width: int  # with those


@dataclass(frozen=True)
class TextTable(DataTable):
    path: Path
    names: Sequence[str]
    lines: list[int]  # of each row
    columns: dict[str, list[str]]
    delimiter: str
    is_list: bool = False

    def where(self, row: int) -> str:
        return f"{self.path}:{self.lines[row]}"

    def cells(self, name: str) -> list[str]:
        return self.columns[name]

    def arrays(self, kinds: Mapping[str, type], fills: Mapping[str, Fill]) -> dict[str, np.ndarray]:
        numeric = {name: kind for name, kind in kinds.items() if kind not in (str, bytes)}
        arrays = parse_numbers(self.columns, numeric, self.where, fills)
        self._refuse_total(arrays)
        for name in kinds.keys() - numeric:
            cells = self.columns[name] if kinds[name] is str else map(str.encode, self.cells(name))
            arrays[name] = np.array([cell or fills[name] for cell in cells], object)
        return arrays

    def _refuse_total(self, numbers: Mapping[str, np.ndarray]) -> None:
        """A spreadsheet's last row may pass for an example, until its numbers are added up."""
        named = any(folded(cells[-1]).rstrip(":") in _TOTALS for cells in self.columns.values())
        unnamed = any(not cells[-1] and all(cells[:-1]) for cells in self.columns.values())
        for name, column in numbers.items():
            filled = column[[bool(cell) for cell in self.columns[name]]]
            if self.columns[name][-1] and len(filled) > 2:
                # That 1 + 2 is 3 may be chance, as may a sum of 1 and -1.
                towering = np.count_nonzero(filled) > 4 and filled[-1] > np.nanmax(filled[:-1])
                telling = named or (unnamed and towering)
                if telling and np.isclose(np.nansum(filled[:-1]), filled[-1], 1e-3):
                    raise DataError(f"{self.where(-1)}: this row holds totals; remove it")


@retrying
def read_csv(path: Path, names: Sequence[str], header: bool = True) -> TextTable:
    text = read_text(path, MAX_BYTES, DataError)
    delimiter, skip, heading = (_header if header else _no_header)(path, text, names)
    keys = [column_key(cell) for cell in heading]
    if twice := [name for name in names if keys.count(column_key(name)) > 1]:
        raise DataError(f"{path} has two columns called {twice[0]}; rename one")
    places = {name: keys.index(column_key(name)) for name in names}
    table = TextTable(path, names, [], {name: [] for name in names}, delimiter)
    # Between spaces an empty cell cannot be seen, and would shift those after it.
    needed = len(heading) if delimiter == " " else max(places.values()) + 1
    last_line = text.rstrip().count("\n") + 1
    for line, cells, width in islice(_rows(path, text, delimiter), skip, None):
        # Files that were joined end to end, or pasted from a Markdown page.
        if cells == heading or cells == ["```"] or (not cells and len(heading) > 1):
            continue
        if len(cells) > len(heading):
            raise DataError(
                f"{path}:{line}: {len(cells)} cells, where {len(heading)} are expected; put "
                "quotes around a value that has a comma or other separator in it, or if R wrote "
                "the file, pass it row.names=FALSE"
            )
        # Some editors drop the delimiters at a line's end, but so does a note or a torn file.
        if width < needed and (width == 1 or line == last_line or delimiter == " "):
            raise DataError(
                f"{path}:{line}: the row ends after {width} of {len(heading)} cells; complete it, "
                "if only with empty ones, or remove it"
            )
        table.lines.append(line)
        for name, place in places.items():
            table.columns[name].append(cells[place] if place < len(cells) else "")
    if not table.lines:
        raise DataError(f"{path} has a header but no rows")
    return table


def _rows(path: Path, text: str, delimiter: str, strict: bool = True) -> Iterator[_Row]:
    """Each row that has something in it, if only the `""` that stands for a lone empty cell."""
    source = ""
    lines = ((source := match[0]) for match in re.finditer(r".*\n|.+", text))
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
            if row or source.strip() == '""':
                yield _Row(line, row, len(row) if delimiter == " " else len(cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}:{line}: this is not a CSV table: {error}") from None


def _header(path: Path, text: str, names: Sequence[str]) -> tuple[str, int, list[str]]:
    """The delimiter, the count of rows down to the header, and the header.

    That is the row which names every column, and it also tells the delimiter.
    """
    wanted = {column_key(name) for name in names}
    candidates = [
        (len(wanted & set(map(column_key, row.cells))), len(row.cells), -number, mark, row.cells)
        for mark in _DELIMITERS
        for number, row in enumerate(islice(_rows(path, text, mark, False), _TITLE_ROWS))
    ]
    if not candidates:
        raise DataError(f"{path} is empty")
    found, width, number, delimiter, heading = max(candidates, key=lambda each: each[:3])
    if found < len(wanted) and width == 1:  # R's write.table and NumPy's savetxt use spaces
        top = list(islice(_rows(path, text.removeprefix("# "), " ", False), 2))
        if len(top) == 2 and 1 < top[0].width <= top[1].width:
            delimiter, number, heading = " ", 0, top[0].cells
    if heading and column_key(heading[0]) not in wanted:
        heading = [heading[0].removeprefix("# "), *heading[1:]]  # savetxt's mark of a header
    for name in names:
        if column_key(name) not in map(column_key, heading):
            raise MissingColumn(path, name, heading)
    return delimiter, 1 - number, heading


def _no_header(path: Path, text: str, names: Sequence[str]) -> tuple[str, int, list[str]]:
    # A comma comes late, since it may be a decimal mark between other delimiters.
    for delimiter in (*reversed(_DELIMITERS), " "):
        first = next(_rows(path, text, delimiter, False), None)
        if first and len(first.cells) <= len(names) <= first.width:
            return delimiter, 0, list(names)
    raise DataError(f"{path} must start with a row of {len(names)} cells: {', '.join(names)}")
