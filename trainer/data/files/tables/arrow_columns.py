"""A column of Arrow's, of whatever type, as the NumPy array that was asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from ringleader.configs.errors import DataError
from ringleader.trainer.data.files.tables.numbers import MAX_FLOAT, parse_numbers
from ringleader.trainer.data.files.tables.table import Fill, number_for_empty

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DAY = 86_400


def plain(array: Any) -> Any:
    """Without what only concerns storage: categories, extension types and 32-bit offsets."""
    kind = array.type
    if types.is_dictionary(kind):
        return plain(array.dictionary).take(array.indices)
    if isinstance(kind, pa.FixedShapeTensorType) and not array.null_count:
        tensors = array.to_numpy_ndarray()
        array = pa.array(tensors.ravel())
        for side in reversed(tensors.shape[1:]):
            array = pa.FixedSizeListArray.from_arrays(array, side)
        return array
    if isinstance(kind, pa.UuidType):
        return pa.array([uuid and str(uuid) for uuid in array.to_pylist()], pa.large_string())
    if isinstance(kind, pa.BaseExtensionType):
        return plain(array.storage)
    if types.is_string(kind) or types.is_string_view(kind):
        return array.cast(pa.large_string())
    if types.is_binary(kind) or types.is_binary_view(kind) or types.is_fixed_size_binary(kind):
        return array.cast(pa.large_binary())
    return array


def joined(chunks: Sequence[Any]) -> Any:
    """A part with nothing but nulls, or none, often has another type than the others."""
    tables = [pa.Table.from_arrays([chunk], ["column"]) for chunk in chunks]
    return pa.concat_tables(tables, promote_options="permissive")["column"]


def as_cells(column: "Column") -> list[str]:
    if types.is_struct(column.values.type) or types.is_large_binary(column.values.type):
        raise DataError(
            f"{column.where(0)}: {column.name} holds {column.values.type}, not names or numbers; "
            f"if it is the images themselves, use read_table with {{{column.name!r}: bytes}} and "
            "decode them in a map"
        )
    return ["" if v is None or v != v else str(v) for v in column.values.to_pylist()]


@dataclass(frozen=True)
class Column:
    values: Any  # a ChunkedArray
    name: str
    where: Callable[[int], str]  # of each value

    def as_array(self, kind: type, fill: Fill) -> np.ndarray:
        stored = self.values.type
        if types.is_struct(stored):
            if kind is bytes and stored.get_field_index("bytes") >= 0:
                return self._embedded_files(fill)
            fields = ", ".join(f"{self.name}.{field.name}" for field in stored)
            raise DataError(f"{self.where(0)}: {self.name} has fields; ask for one of {fields}")
        try:
            if types.is_nested(stored) and not types.is_map(stored):
                return self._lists(kind, fill)
            return self._text(kind, fill) if kind in (str, bytes) else self._numbers(kind, fill)
        except pa.ArrowException:
            raise self._mismatch(kind) from None

    def _embedded_files(self, fill: Fill) -> np.ndarray:
        """Hugging Face's images and sounds, each of which has its bytes or only a path."""
        content = self._with(pc.struct_field(self.values, "bytes").chunks, self.where)
        if not fill and content.values.null_count:
            row = pc.index(content.values.is_null(), True).as_py()
            raise DataError(
                f"{self.where(row)}: {self.name} has no bytes; if its files are stored outside "
                f"the table, ask for {self.name}.path"
            )
        return content.as_array(bytes, fill)

    def _lists(self, kind: type, fill: Fill) -> np.ndarray:
        """One more axis if all are of one length, and else an array of arrays."""
        lengths = pc.list_value_length(self.values).fill_null(0).to_numpy()
        ends = np.cumsum(lengths)
        if types.is_struct(self.values.type.value_type):
            raise self._mismatch(kind)
        inner = self._with(
            pc.list_flatten(self.values).chunks or [pa.array([], self.values.type.value_type)],
            lambda index: self.where(int(np.searchsorted(ends, index, "right"))),
        ).as_array(kind, fill)
        absent = self.values.is_null().to_numpy()
        if absent.any() and kind not in (str, bytes):
            fill = number_for_empty(self.where(int(absent.argmax())), self.name, kind, fill)
        if len(sides := np.unique(lengths[~absent])) == 1:
            rows = inner.reshape(int((~absent).sum()), sides[0], *inner.shape[1:])
            if not absent.any():
                return rows
            filled = np.full((len(absent), *rows.shape[1:]), fill, rows.dtype)
            filled[~absent] = rows
            return filled
        return np.fromiter(np.split(inner, ends[:-1]), object, len(ends))

    def _text(self, kind: type, fill: Fill) -> np.ndarray:
        values = self.values
        if not (kind is bytes and types.is_large_binary(values.type)):
            values = values.cast(pa.large_string())
        cells = values.cast(pa.large_binary()).to_pylist() if kind is bytes else values.to_pylist()
        return np.array([cell or fill for cell in cells], object)

    def _numbers(self, kind: type, fill: Fill) -> np.ndarray:
        stored = self.values.type
        if types.is_large_string(stored) or types.is_null(stored) or types.is_decimal(stored):
            cells = [cell or "" for cell in self.values.cast(pa.large_string()).to_pylist()]
            if types.is_decimal(stored):  # so that 1.000 is not taken for a thousand
                cells = [f"{cell}0" if "." in cell and "E" not in cell else cell for cell in cells]
            name = self.name
            return parse_numbers({name: cells}, {name: kind}, self.where, {name: fill})[name]
        if types.is_nested(stored) or types.is_large_binary(stored):
            raise self._mismatch(kind)
        values = self._in_seconds() if types.is_temporal(stored) else self._zeroed(self.values)
        empty = self.values.is_null().to_numpy() | np.isnan(values)
        self._check(np.where(empty, False, values), kind)
        numbers: np.ndarray = np.where(empty, False, values).astype(kind)
        if empty.any():
            numbers[empty] = number_for_empty(
                self.where(int(empty.argmax())), self.name, kind, fill
            )
        return numbers

    def _check(self, values: np.ndarray, kind: type) -> None:
        faults = {}
        if kind is bool:
            faults["neither 0 nor 1"] = (values != 0) & (values != 1)
        elif values.dtype.kind == "f":
            sizes = np.abs(values.astype(np.float64))
            faults["too large"] = sizes >= MAX_FLOAT
            if kind is int:
                faults["not a whole number"] = np.floor(sizes) != sizes
                # pandas makes floats of whole numbers as soon as one is missing.
                exact = 2.0 ** (np.finfo(values.dtype).nmant + 1)
                faults["stored as a float, and may have lost its last digits"] = sizes >= exact
        elif kind is int and values.dtype == np.uint64:
            faults["too large for int64; read it as str"] = values >= np.uint64(2**63)
        for fault, wrong in faults.items():
            if wrong.any():
                row = int(wrong.argmax())
                raise DataError(
                    f"{self.where(row)}: {self.name} is {values[row]}, which is {fault}"
                )

    def _in_seconds(self) -> np.ndarray:
        """Dates and timestamps since 1970 in UTC, and times of day since midnight."""
        stored = self.values.type
        counted = self.values.cast(pa.int32() if stored.bit_width == 32 else pa.int64())
        ticks = self._zeroed(counted).astype(np.int64)
        if types.is_date32(stored):
            return ticks * _DAY
        rate = _PER_SECOND[getattr(stored, "unit", "ms")]
        seconds: np.ndarray = ticks // rate + ticks % rate / rate
        return seconds

    @staticmethod
    def _zeroed(values: Any) -> np.ndarray:
        """NumPy would make floats of whole numbers that have nulls among them."""
        if values.null_count and not types.is_floating(values.type):
            values = values.fill_null(False if types.is_boolean(values.type) else 0)
        return np.asarray(values.to_numpy())

    def _with(self, chunks: Sequence[Any], where: Callable[[int], str]) -> "Column":
        return Column(pa.chunked_array([plain(chunk) for chunk in chunks]), self.name, where)

    def _mismatch(self, kind: type) -> DataError:
        return DataError(
            f"{self.where(0)}: {self.name} holds {self.values.type}, which cannot be read as "
            f"{kind.__name__}"
        )
