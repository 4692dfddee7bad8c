"""The CSV files under metrics/: one row for each step at which a split was scored."""

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path

from ringleader.cluster.files import write_atomically

Row = dict[str, float]

POSITION_COLUMNS = ("step", "epoch", "examples", "elapsed")


def read_rows(path: Path) -> list[Row]:
    try:
        text = path.read_text(encoding="utf-8")
    except FileNotFoundError:
        return []
    complete = text[: text.rfind("\n") + 1]  # a kill or a full disk can cut the last line short
    return [
        {name: _number(cell) for name, cell in row.items() if name and cell}
        for row in csv.DictReader(io.StringIO(complete))
    ]


def as_text(cell: str) -> str:
    """A CSV cell that no spreadsheet takes for a formula."""
    risky = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if risky else cell


class Table:
    """Appends rows, each step at most once."""

    def __init__(self, path: Path, last_step: int) -> None:
        """Open the table as it was at `last_step`, dropping any later rows."""
        self._path = path
        self._rows = [row for row in read_rows(path) if row["step"] <= last_step]
        self._columns = _columns(self._rows)
        if path.exists():
            self._rewrite()

    def append(self, row: Row) -> None:
        if self._rows and self._rows[-1]["step"] >= row["step"]:
            return
        self._rows.append(row)
        if row.keys() <= set(self._columns):
            with self._path.open("a", encoding="utf-8") as file:
                file.write(_lines(self._columns, [row]))
        else:
            self._columns = _columns(self._rows)
            self._rewrite()

    def _rewrite(self) -> None:
        if self._rows:
            header = {name: name for name in self._columns}
            write_atomically(self._path, _lines(self._columns, [header, *self._rows]))
        else:
            self._path.unlink()


def _columns(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _lines(columns: list[str], rows: Iterable[Mapping[str, object]]) -> str:
    text = io.StringIO()
    csv.DictWriter(text, columns, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _number(cell: str) -> float:
    return int(cell) if cell.isdigit() else float(cell)
