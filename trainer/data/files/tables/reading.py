"""`read_table`, and the choice of a table's reader."""

import os
import shlex
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path

import numpy as np

from ringleader.configs.errors import ApiError, DataError, UsageError, suggestion
from ringleader.configs.reading.text import as_typed, note
from ringleader.trainer.data.files.formats import refuse_other_format
from ringleader.trainer.data.files.listing import Files
from ringleader.trainer.data.files.tables.delimited import read_csv
from ringleader.trainer.data.files.tables.parts import find_parts, is_parquet
from ringleader.trainer.data.files.tables.table import DataTable, Fill

_KINDS = (str, int, float, bool, bytes)
_LONGEST_LABEL = 200


def read_table(
    path: Files,
    columns: Mapping[str, type],
    *,
    header: bool = True,
    missing: Fill | Mapping[str, Fill] = None,
) -> dict[str, np.ndarray]:
    """The named columns of a CSV or Parquet table, as NumPy arrays in memory.

    - `path`: a file, or for Parquet also a folder, a pattern or a list of parts. Parts come in the
      order of the numbers in their names, and a folder such as year=2024/ adds a column.
    - `columns`: maps names to `str`, `int`, `float`, `bool` or `bytes`. Names match in any case,
      with spaces, _ and - alike.
    - `header`: False for a CSV file without one. Then name all of its columns, in order.
    - `missing`: the value of empty cells. A number is for the numeric columns, a text for the text
      columns, and a dict gives one for each column. Without it, empty text is "" and an empty
      number is refused. Nulls are empty, and among numbers so are NaN, NA, <NA>, N/A, #N/A, NULL,
      None, \\N and ?, in any case.

    A CSV file may have commas, semicolons, tabs, bars or spaces between cells, up to 49 title rows,
    and decimal commas. true and false are numbers, and yes and no are `bool`. Units, thousands
    separators, a last row of totals and rows with extra cells are refused.

    Parquet's types are read as follows:

    - A categorical gives its values, not their codes. An integer is exact, with nulls too.
    - A timestamp, date, time or duration gives seconds, the first two since 1970, in UTC unless a
      zone is stored. As `str`, a timestamp, date or UUID has its usual spelling.
    - Lists of one length and tensors give further axes, and other lists an array of arrays.
    - A struct's field is named as in "objects.bbox".
    - A Hugging Face image or sound, as `bytes`, gives the encoded file.

    Text is unchanged, except that cells of up to 200 characters which differ only in invisible
    characters, Unicode spaces or the encoding of accents all get the plain spelling.
    """
    if not isinstance(columns, Mapping) or not columns or {*columns.values()} - {*_KINDS}:
        raise ApiError('read_table takes columns such as {"file": str, "age": float, "n": int}')
    fills = _fills(columns, missing)
    table = open_table(path, list(columns), header)
    arrays = table.arrays(columns, fills)
    for name in (name for name, kind in columns.items() if kind is str):
        _unify_lookalikes(table, name, arrays[name])
    return {name: arrays[name] for name in columns}


def open_table(source: Files, names: Sequence[str], header: bool = True) -> DataTable:
    # A list of files has the suffix that Excel gives a table with tabs.
    single = isinstance(source, str | os.PathLike) and Path(source).is_file()
    parts = [Path(source)] if single else find_parts(source)  # type: ignore[arg-type]
    if not parts:
        raise ApiError("read_table was given an empty list of files")
    for part in parts:
        refuse_other_format(part, "a table", "CSV", "Parquet")
        if not is_parquet(part):
            if len(parts) > 1:
                raise DataError(f"{part} is not Parquet, and only such a table may have parts")
            return read_csv(part, names, header)
    try:
        from ringleader.trainer.data.files.tables.parquet import ParquetTable
    except ImportError as error:
        raise UsageError(
            f"{parts[0]} is a Parquet table, and reading one needs pyarrow ({error}); install "
            f"Ringleader's `parquet` extra, or run {shlex.quote(sys.executable)} -m pip install "
            "pyarrow"
        ) from None
    return ParquetTable(parts, names)


def _unify_lookalikes(table: DataTable, name: str, column: np.ndarray) -> None:
    """Two spellings that look alike would be two classes. One alone may be a file's true name."""
    short = {c for c in column.flat if isinstance(c, str) and len(c) <= _LONGEST_LABEL}
    odd = {
        cell: typed for cell in short if not cell.isascii() and (typed := as_typed(cell)) != cell
    }
    spellings, kept = Counter(odd.values()), []
    for index, cell in enumerate(column.flat if odd else ()):
        if cell in odd and (odd[cell] in short or spellings[odd[cell]] > 1):
            column.flat[index] = odd[cell]
        elif cell in odd:
            kept.append(index)
    if kept:
        cell, row = column.flat[kept[0]], kept[0] * len(column) // column.size
        note(
            f"{table.where(row)}: {name} is {cell!a}, which only looks like {odd[cell]!a}; it is "
            "kept as it is, so retype it if it is a label"
        )


def _fills(columns: Mapping[str, type], missing: Fill | Mapping[str, Fill]) -> dict[str, Fill]:
    """A single number is for the columns of numbers, and a single text for those of text."""
    own = missing if isinstance(missing, Mapping) else {}
    if unknown := [name for name in own if name not in columns]:
        hint = suggestion(str(unknown[0]), columns)
        raise ApiError(f"missing names {unknown[0]!r}, which is not among the columns; {hint}")
    fills: dict[str, Fill] = {}
    for name, kind in columns.items():
        fill = missing.get(name) if isinstance(missing, Mapping) else missing
        if not isinstance(fill, str | bytes | Real | np.bool_ | None):
            raise ApiError(f"missing takes a number, a text or a dict of those, not {fill!r}")
        if kind in (str, bytes) and not isinstance(fill, kind):
            if own.get(name) is not None:
                raise ApiError(f"missing gives {name} {fill!r}, which is no {kind.__name__}")
            fill = kind()
        fills[name] = fill
    return fills
