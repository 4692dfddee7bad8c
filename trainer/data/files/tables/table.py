"""What a table offers, whichever format it is stored in."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ringleader.configs.errors import DataError, suggestion
from ringleader.configs.reading.text import folded

Fill = str | bytes | float | None  # the value of a column's empty cells; None refuses them


class DataTable(ABC):
    """Some columns of a file, by the names that they were asked for with."""

    path: Path
    names: Sequence[str]
    delimiter: str
    is_list: bool  # its last column is the rest of each line, with any further delimiters

    @abstractmethod
    def where(self, row: int) -> str:
        """The file and the place in it, for a message."""

    @abstractmethod
    def cells(self, name: str) -> list[str]:
        """A column as a CSV file would spell it."""

    @abstractmethod
    def arrays(self, kinds: Mapping[str, type], fills: Mapping[str, Fill]) -> dict[str, np.ndarray]:
        """The columns, each with one of the types that `read_table` takes."""


class MissingColumn(DataError):
    def __init__(self, path: Path, name: str, heading: Sequence[str] = ()) -> None:
        super().__init__(f"{path} has no column called {name}; {suggestion(name, heading)[:500]}")
        self.heading = heading


def column_key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", folded(name))


def number_for_empty(where: str, name: str, kind: type, fill: Fill, cell: str = "") -> float:
    problem = f"{where}: {name} is {repr(cell) if cell else 'empty'}"
    if fill is None:
        example = 'float("nan")' if kind is float else "False" if kind is bool else "-1"
        raise DataError(
            f"{problem}; fill it, or give read_table a value for empty cells, such "
            f"as missing={example}"
        )
    if not isinstance(fill, str | bytes) and (
        kind is float or (fill in (0, 1) if kind is bool else abs(fill) < 2**63 and fill % 1 == 0)
    ):
        return fill
    raise DataError(
        f"{problem}, and missing={fill!r} is no {kind.__name__}; read the column "
        f"as another type, or give it a value of its own, as in missing={{{name!r}: 0}}"
    )
