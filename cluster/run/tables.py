"""Reading the CSV files under metrics/: one row for each step at which a split was scored.

A table as Ringleader wrote it is read from its end or at single places, whatever its length. Any
other, such as one that a spreadsheet has saved or a crash has left a hole in, is read whole.
"""

import csv
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

Row = dict[str, float]

POSITION_COLUMNS = ("step", "epoch", "examples", "elapsed")

_BLOCK = 1 << 12
_MAX_LINE = 1 << 20


class Irregular(Exception):
    """A table that is not as Ringleader writes them."""


class Tail(NamedTuple):
    """A table up to one of its rows."""

    columns: list[str]
    row: Row | None
    size: int  # in bytes


def read_rows(path: Path) -> list[Row]:
    """By step. What is no row is left out."""
    rows = {row["step"]: row for row in each_row(path)}
    return [rows[step] for step in sorted(rows)]


def last_row(path: Path) -> Row | None:
    with suppress(OSError):
        try:
            return tail(path).row
        except Irregular:
            return max(each_row(path), key=lambda row: row["step"], default=None)
    return None


def sample_rows(path: Path, count: int, step: int | None = None) -> list[Row]:
    """All rows, or about `count` spread evenly: with the first, the last and that of `step`."""
    with suppress(Irregular, FileNotFoundError):
        columns, last, size = tail(path)
        if last and size > 24 * len(columns) * count:  # which no cell is as long as
            with path.open("rb") as file:
                places = [size * number // count for number in range(count)]
                places += [] if step is None else [_place_of(file, columns, step, size)]
                found = [_row_after(file, columns, place) for place in sorted(places)]
            return list({row["step"]: row for row in (*found, last) if row}.values())
    return read_rows(path)


def each_row(path: Path) -> Iterator[Row]:
    """In the file's order."""
    with (
        suppress(FileNotFoundError),
        path.open(encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        header = file.readline(_MAX_LINE)
        if not (match := re.match(r'"?step"? *([,;\t])', header)):
            return
        delimiter, step = match[1], -math.inf
        columns = _cells(header, delimiter)
        as_written = header.startswith("step,") and not header.endswith(("\r", "\r\n"))
        for line in file:
            if as_written and not line.endswith("\n"):  # a kill or a full disk has cut it short
                return
            _, hole, line = line.rpartition("\0")
            cells = _cells(line, delimiter)
            row = _row(columns, cells if delimiter == "," else [x.replace(",", ".") for x in cells])
            if row and not (hole and (len(cells) < len(columns) or row["step"] <= step)):
                step = row["step"]
                yield row


def tail(path: Path, last_step: float = math.inf) -> Tail:
    """It reads only the later rows, and a few more to see that the steps are in order."""
    with path.open("rb") as file:
        header = file.readline(_MAX_LINE)
        if not header:
            return Tail([], None, 0)
        if not re.fullmatch(rb"step,[^\r\0]*\n", header):
            raise Irregular
        columns = _cells(header.decode(errors="replace"), ",")
        rows = _rows_backwards(file, columns, len(header))
        for row, end in rows:
            if row["step"] <= last_step:
                list(islice(rows, 2))
                return Tail(columns, row, end)
        return Tail(columns, None, len(header))


def as_text(cell: str) -> str:
    """A CSV cell that no spreadsheet takes for a formula."""
    risky = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if risky else cell


def _rows_backwards(file: BinaryIO, columns: list[str], start: int) -> Iterator[tuple[Row, int]]:
    """Each with the place where its line ends."""
    place, later = file.seek(0, os.SEEK_END), math.inf
    unread: bytes | None = None  # None until the end of a whole line is found
    while place > start:
        length = min(place - start, _BLOCK)
        place = file.seek(place - length)
        data = file.read(length) + (unread or b"")
        if unread is None:
            data = data[: data.rfind(b"\n") + 1]
        lines, end = data.splitlines(keepends=True), place + len(data)
        unread = lines.pop(0) if lines and place > start else None
        if len(unread or b"") > _MAX_LINE:
            raise Irregular
        for line in reversed(lines):
            row = _written_row(columns, line)
            if row is None or row["step"] >= later:
                raise Irregular
            yield row, end
            later, end = row["step"], end - len(line)


def _row_after(file: BinaryIO, columns: list[str], place: int) -> Row | None:
    file.seek(place)
    file.readline(_MAX_LINE)
    return _written_row(columns, file.readline(_MAX_LINE))


def _place_of(file: BinaryIO, columns: list[str], step: int, size: int) -> int:
    low, high = 0, size
    while low < high:
        row = _row_after(file, columns, middle := (low + high) // 2)
        low, high = (middle + 1, high) if row and row["step"] < step else (low, middle)
    return low


def _written_row(columns: list[str], line: bytes) -> Row | None:
    cells = line[:-1].decode(errors="replace").split(",")
    whole = line.endswith(b"\n") and len(cells) == len(columns)
    row = _row(columns, cells) if whole else None
    return row if row and len(row) == sum(map(bool, cells)) else None


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _row(columns: list[str], cells: list[str]) -> Row | None:
    """The cells that are numbers, if they tell where the run was."""
    row: Row = {}
    for name, cell in zip(columns, cells, strict=False):
        with suppress(ValueError):
            if name and cell:
                row[name] = int(cell) if cell.isdigit() and len(cell) < 20 else float(cell)
    position = (row.get(name, math.nan) for name in POSITION_COLUMNS if name in columns)
    if "step" not in row or not all(map(math.isfinite, position)) or any(cells[len(columns) :]):
        return None
    return row | {"step": int(row["step"])} if row["step"] % 1 == 0 else None
