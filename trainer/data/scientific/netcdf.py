"""Classic NetCDF (CDF-1, CDF-2 and CDF-5), which is not HDF5, read a row at a time."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ringleader.configs.errors import DataError

_TYPES = ("i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8")


@dataclass
class ClassicVariable:
    """Offers what is used of an h5py dataset."""

    file: BinaryIO
    name: str
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    attrs: dict[str, Any]
    start: int
    stride: int = 0  # from one row to the next

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def __getitem__(self, row: int) -> np.ndarray:
        self.file.seek(self.start + row * self.stride)
        if len(content := self.file.read(self.row_bytes)) < self.row_bytes:
            raise OSError("the file has become shorter")
        return np.frombuffer(content, self.dtype).reshape(self.shape[1:])


def classic_variables(path: Path, file: BinaryIO) -> dict[str, ClassicVariable]:
    try:
        return _Header(file).variables()
    except (EOFError, IndexError):
        raise DataError(f"{path} is cut short or damaged; copy or write it again") from None


class _Header:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, os.fstat(file.fileno()).st_size
        version = self._bytes(4)[3]
        self._count_bytes, self._offset_bytes = 8 if version == 5 else 4, 4 if version == 1 else 8

    def variables(self) -> dict[str, ClassicVariable]:
        records = self._count()
        dimensions = [(name, self._count()) for name in self._names()]
        self._attributes()
        variables = [self._variable(name, dimensions) for name in self._names()]
        for variable in variables:
            variable.stride = variable.row_bytes
        # A length of 0 marks the unlimited dimension. The rows of its variables alternate.
        growing = [variable for variable in variables if variable.shape[:1] == (0,)]
        if growing:
            sizes = [variable.row_bytes for variable in growing]
            stride = sum(map(_padded, sizes)) if len(sizes) > 1 else sizes[0]
            if records == 256**self._count_bytes - 1:  # written as a stream
                records = (self._size - growing[0].start) // max(stride, 1)
            for variable in growing:
                variable.shape, variable.stride = (records, *variable.shape[1:]), stride
        for variable in variables:
            rows = variable.shape[0] if variable.shape else 1
            end = variable.start + (rows - 1) * variable.stride + variable.row_bytes
            if rows and end > self._size:  # NetCDF's own library would give zeros
                raise EOFError
        return {variable.name: variable for variable in variables}

    def _variable(self, name: str, dimensions: list[tuple[str, int]]) -> ClassicVariable:
        own = [dimensions[self._count()] for _ in range(self._count())]
        attributes, dtype = self._attributes(), self._type()
        self._count()  # its size, which may have overflowed
        names, shape = tuple(n for n, _ in own), tuple(length for _, length in own)
        start = self._number(self._offset_bytes)
        return ClassicVariable(self._file, name, names, shape, dtype, attributes, start)

    def _attributes(self) -> dict[str, Any]:
        found = {}
        for name in self._names():
            dtype = self._type()
            content = self._bytes(self._count() * dtype.itemsize)
            found[name] = content if dtype.kind == "S" else np.frombuffer(content, dtype)
        return found

    def _names(self) -> Iterator[str]:
        """Of a list's entries. The rest of each is for the caller to read."""
        self._number(4)  # the kind of list
        for _ in range(self._count()):
            if not (name := self._bytes(self._count())):
                raise EOFError
            yield name.decode(errors="replace")

    def _type(self) -> np.dtype:
        return np.dtype(_TYPES[(self._number(4) or len(_TYPES) + 1) - 1])

    def _count(self) -> int:
        return self._number(self._count_bytes)

    def _number(self, size: int) -> int:
        return int.from_bytes(self._bytes(size), "big")

    def _bytes(self, size: int) -> bytes:
        if self._file.tell() + _padded(size) > self._size:
            raise EOFError
        return self._file.read(_padded(size))[:size]


def _padded(size: int) -> int:
    return size + -size % 4
