"""HDF5 datasets or NetCDF variables whose first axis counts the items, in one file or several."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ringleader.configs.errors import DataError
from ringleader.trainer.data.files.listing import Files, find_files
from ringleader.trainer.data.retrying import retrying
from ringleader.trainer.data.scientific.cf import Unpacking
from ringleader.trainer.data.scientific.variables import (
    Variable,
    VariableFile,
    across_rows,
    dimensions,
    is_netcdf,
    missing_filter,
)
from ringleader.trainer.data.sources.reader import Reader
from ringleader.trainer.data.sources.source import Nest, stamp

HDF5 = re.compile(r"\.(h5|hdf5?|he5)$", re.IGNORECASE)
_RELATIVES = re.compile(r"\.(h5|hdf5?|he5|nc[34]?|cdf|netcdf|mat)$", re.IGNORECASE)
Names = Sequence[str] | Mapping[str, str] | None

_OPEN_FILES = 64


class _Open(NamedTuple):
    file: VariableFile
    fields: dict[str, tuple[Variable, Callable[[Any], Any]]]


class Hdf5Rows(Reader):
    opaque = False

    def __init__(
        self, files: Files, fields: Names, varying: bool, workers: int, mask_and_scale: bool | None
    ) -> None:
        try:
            self._paths = find_files(files, HDF5, "HDF5 files")
        except DataError:  # beside HDF5 files, a grid.nc or a meta.mat is no part of the data
            self._paths = find_files(files, _RELATIVES, "HDF5 or NetCDF files")
        self._open: dict[int, _Open] = {}
        self._mask_and_scale, self._asked = mask_and_scale in (True, None), bool(mask_and_scale)
        if fields is None and self._paths:
            fields = _with_rows(self._paths[0])
        names = [fields] if isinstance(fields, str) else fields or ()
        self._fields = dict(names) if isinstance(names, Mapping) else {n: n for n in names}
        self._notes: dict[str, str] = {}
        self._starts = np.cumsum([0, *map(self._length, self._paths)])
        for note in self._notes.values():
            print(note, file=sys.stderr)
        super().__init__(self._starts[-1], self._row, varying, workers)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_open": {}}

    def describe(self, index: int) -> str:
        number, row = self._locate(index)
        return f"{self._paths[number]}, row {row}"

    def fingerprint(self) -> Iterator[bytes]:
        yield repr((self._fields, self._mask_and_scale)).encode()
        for path in self._paths:
            with VariableFile(path) as file:
                homes = [home for name in self._fields.values() for home in file.homes(file[name])]
            yield from map(stamp, (path, *homes))

    @retrying
    def _length(self, path: Path) -> int:
        with VariableFile(path) as file:
            found = {name: file[name] for name in self._fields.values()}
            for name, variable in found.items():
                self._examine(file, name, variable)
            lengths = {x.name: x.shape[0] if x.shape else None for x in found.values()}
            if len(distinct := set(lengths.values())) != 1 or None in distinct:
                in_matlab = any("MATLAB_class" in variable.attrs for variable in found.values())
                raise DataError(
                    f"{path}: datasets need one row for each example, but have lengths {lengths}; "
                    + "in MATLAB, the last axis must count the examples; " * in_matlab
                    + "choose some with fields=[...]"
                )
            if across := across_rows(found):
                raise DataError(
                    f"{path}: the first axis of {across[0]} is {dimensions(found[across[0]])[0]}, "
                    "which in other fields does not count the examples; leave it out of fields"
                )
        return distinct.pop() or 0

    def _examine(self, file: VariableFile, name: str, variable: Variable) -> None:
        list(file.homes(variable))
        if self._mask_and_scale:
            unpacking = self._unpacking(file, name, variable)
            self.unpacks |= unpacking.is_packed
            if unpacking.effect and not self._asked:
                self._notes.setdefault(name, f"warning: {name} in {file.path} {unpacking.effect}")
        if "MATLAB_class" in variable.attrs and variable.shape:
            self._notes.setdefault(
                name,
                f"note: {name} in {file.path} is {'x'.join(map(str, variable.shape[::-1]))} in "
                f"MATLAB, whose axes HDF5 reverses: it gives {variable.shape[0]} examples of "
                f"shape {variable.shape[1:]}",
            )

    def _unpacking(self, file: VariableFile, name: str, variable: Variable) -> Unpacking:
        title = f"{name} in {file.path.name}"
        return Unpacking(title, variable.dtype, variable.attrs, is_netcdf(variable), self._asked)

    def _locate(self, index: int) -> tuple[int, int]:
        number = int(np.searchsorted(self._starts, index, "right")) - 1
        return number, index - int(self._starts[number])

    def _opened(self, number: int) -> _Open:
        if number not in self._open:
            if len(self._open) >= _OPEN_FILES:
                self._open.popitem()
            opened = _Open(file := VariableFile(self._paths[number]), {})
            for field, name in self._fields.items():
                variable = file[name]
                meaning = (
                    self._unpacking(file, name, variable) if self._mask_and_scale else _as_stored
                )
                opened.fields[field] = variable, meaning
            self._open[number] = opened
        return self._open[number]

    def _row(self, index: int, rng: np.random.Generator) -> Nest:
        number, row = self._locate(index)
        fields = self._opened(number).fields
        try:
            return {field: meaning(variable[row]) for field, (variable, meaning) in fields.items()}
        except OSError as error:
            lacking = [name for x, _ in fields.values() if (name := missing_filter(x))]
            self._open.pop(number).fields.clear()  # its handle may be stale
            if lacking:
                raise DataError(
                    f"it is compressed with the HDF5 filter {lacking[0]}; install hdf5plugin, and "
                    "set HDF5_PLUGIN_PATH to its PLUGIN_PATH"
                ) from None
            raise DataError(f"it cannot be read: {error}") from None


def _as_stored(row: Any) -> Any:
    return row


@retrying
def _with_rows(path: Path) -> list[str]:
    with VariableFile(path) as file:
        return file.with_rows()
