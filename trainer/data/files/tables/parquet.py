"""Parquet tables, read by pyarrow. That is an extra, so only `open_table` imports this."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ringleader.configs.errors import DataError
from ringleader.trainer.data.files.tables.arrow_columns import Column, as_cells, joined, plain
from ringleader.trainer.data.files.tables.parts import partition_values
from ringleader.trainer.data.files.tables.table import DataTable, Fill, MissingColumn, column_key
from ringleader.trainer.data.retrying import retrying

MAX_BYTES = 8 << 30  # of the columns that are read, since every rank holds them in memory


class ParquetTable(DataTable):
    delimiter, is_list = "", False

    def __init__(self, parts: Sequence[Path], names: Sequence[str]) -> None:
        self.path, self.names, self._parts = parts[0], names, parts
        sizes = accumulate(_unpacked_bytes(part, names) for part in parts)
        if any(size > MAX_BYTES for size in sizes):
            raise DataError(
                f"the columns to read from {self.path} and any further parts are larger than the "
                f"limit of {MAX_BYTES >> 30} GiB; read fewer, or write the examples as tar or "
                "TFRecord shards, which need not fit in memory"
            )
        self._pieces = [_read(part, names) for part in parts]
        self._starts = [0, *accumulate(len(piece[names[0]]) for piece in self._pieces)]
        if not self._starts[-1]:
            raise DataError(f"{self.path} has no rows")

    def where(self, row: int) -> str:
        part = bisect_right(self._starts, row) - 1
        return f"{self._parts[part]}, row {row - self._starts[part] + 1}"

    def cells(self, name: str) -> list[str]:
        return as_cells(Column(self._column(name), name, self.where))

    def arrays(self, kinds: Mapping[str, type], fills: Mapping[str, Fill]) -> dict[str, np.ndarray]:
        return {
            name: Column(self._column(name), name, self.where).as_array(kind, fills[name])
            for name, kind in kinds.items()
        }

    def _column(self, name: str) -> Any:
        chunks = [chunk for piece in self._pieces for chunk in piece[name].chunks if len(chunk)]
        try:
            return joined([plain(chunk) for chunk in chunks])
        except pa.ArrowException as error:
            raise DataError(
                f"{self.path} and the further parts disagree on the type of {name}: {error}"
            ) from None


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        # Python opens it, so that an error which may pass keeps its number.
        with path.open("rb") as file:
            # In nanoseconds, Spark's timestamps would wrap round after the year 2262.
            yield pq.ParquetFile(
                file, coerce_int96_timestamp_unit="us", page_checksum_verification=True
            )
    except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
        cause = getattr(error, "strerror", None) or str(error).strip()
        raise DataError(f"cannot read the Parquet file {path}: {cause}") from None


def _locate(file: Any, path: Path, name: str) -> tuple[str, ...] | None:
    """A column and the fields within it, as "image.bytes" has. None if a folder stands for it."""
    places: dict[str, tuple[str, ...] | None] = dict.fromkeys(partition_values(path))
    pending: list[tuple[tuple[str, ...], Any]]
    pending = [((field.name,), field.type) for field in file.schema_arrow]
    for place, kind in pending:
        places[".".join(place)] = place
        if pa.types.is_struct(kind):
            pending += [((*place, field.name), field.type) for field in kind]
    alike = [name] if name in places else [n for n in places if column_key(n) == column_key(name)]
    if not alike:
        raise MissingColumn(path, name, list(places))
    if len(alike) > 1 or file.schema_arrow.names.count(name) > 1:
        raise DataError(f"{path} has two columns called {name}; rename one")
    return places[alike[0]]


@retrying
def _unpacked_bytes(path: Path, names: Sequence[str]) -> int:
    with _opened(path) as file:
        wanted = tuple(f"{place[0]}." for name in names if (place := _locate(file, path, name)))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
        # A few bytes of a file may stand for any number of equal values.
        sizes = (
            max(chunk.total_uncompressed_size, 8 * chunk.num_values)
            for chunk in chunks
            if f"{chunk.path_in_schema}.".startswith(wanted)
        )
        return int(max(sum(sizes), 8 * file.metadata.num_rows))


@retrying
def _read(path: Path, names: Sequence[str]) -> dict[str, Any]:
    with _opened(path) as file:
        places = {name: _locate(file, path, name) for name in names}
        # The rank's cores are its own to share out, and Arrow's threads would outlive the read.
        table = file.read(sorted({p[0] for p in places.values() if p}), use_threads=False)
        count = file.metadata.num_rows
    of_folders = {column_key(key): text for key, text in partition_values(path).items()}
    columns = {}
    for name, place in places.items():
        if place is None:
            value = pa.scalar(of_folders[column_key(name)], pa.string())
            columns[name] = pa.chunked_array([pa.repeat(value, count)])
            continue
        columns[name] = table[place[0]]
        for field in place[1:]:
            columns[name] = columns[name].flatten()[columns[name].type.get_field_index(field)]
    return columns
