"""A CSV file with one row for each example, written as the examples come."""

import csv
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from ringleader.cluster.run.tables import as_text
from ringleader.trainer.data.order import Positions


class PerExampleCsv:
    def __init__(self, path: Path, describe: Callable[[int], str]) -> None:
        """`describe` says where the example at a position is stored."""
        self._file = path.open("w", encoding="utf-8", errors="backslashreplace", newline="")
        self._writer = csv.writer(self._file)
        self._describe = describe
        self._has_header = False

    def add(self, positions: Positions, columns: Mapping[str, np.ndarray]) -> None:
        if not self._has_header:
            self._writer.writerow(["index", "item", *columns])
            self._has_header = True
        for position, *values in zip(positions.tolist(), *columns.values(), strict=True):
            self._writer.writerow([position, *map(_cell, [self._describe(position), *values])])

    def close(self) -> None:
        self._file.close()


def _cell(value: object) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return as_text(value)
    # A spreadsheet would read -inf as a formula.
    return as_text(str(value)) if value == -np.inf else "" if value != value else str(value)
