"""HDF5 datasets whose first axis counts the items, in one file or several."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ringleader.configs.errors import DataError, suggestion
from ringleader.trainer.data.files.listing import Files, find_files
from ringleader.trainer.data.retrying import retrying
from ringleader.trainer.data.sources.reader import Reader
from ringleader.trainer.data.sources.source import Nest, stamp

HDF5 = re.compile(r"\.(h5|hdf5?|he5)$", re.IGNORECASE)
Names = Sequence[str] | Mapping[str, str] | None

_OPEN_FILES = 64


class Hdf5Rows(Reader):
    opaque = False

    def __init__(self, files: Files, fields: Names, varying: bool, workers: int) -> None:
        self._paths = find_files(files, HDF5, "HDF5 files")
        self._open: dict[int, dict[str, Any]] = {}
        if fields is None and self._paths:
            fields = _with_rows(self._paths[0])
        names = [fields] if isinstance(fields, str) else fields or ()
        self._fields = dict(names) if isinstance(names, Mapping) else {n: n for n in names}
        self._starts = np.cumsum([0, *map(self._length, self._paths)])
        super().__init__(self._starts[-1], self._row, varying, workers)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_open": {}}

    def describe(self, index: int) -> str:
        number, row = self._locate(index)
        return f"{self._paths[number]}, row {row}"

    def fingerprint(self) -> Iterator[bytes]:
        yield repr(self._fields).encode()
        for path in self._paths:
            with open_hdf5(path) as file:  # a dataset may be a link into another file
                homes = [x.file.filename for x in self._datasets(path, file).values()]
            yield from (stamp(Path(home)) for home in (path, *homes))

    @retrying
    def _length(self, path: Path) -> int:
        with open_hdf5(path) as file:
            found = self._datasets(path, file).values()
            lengths = {dataset.name: len(dataset) if dataset.shape else None for dataset in found}
        if len(distinct := set(lengths.values())) != 1 or None in distinct:
            raise DataError(
                f"{path}: datasets need one row for each example, but have lengths {lengths}; "
                "choose some with fields=[...]"
            )
        return distinct.pop() or 0

    def _datasets(self, path: Path, file: Any) -> dict[str, Any]:
        found = {field: file.get(name) for field, name in self._fields.items()}
        for field, name in self._fields.items():
            if not isinstance(found[field], h5py.Dataset):
                hint = suggestion(name, datasets(file))[:200]
                raise DataError(f"{path} has no dataset called {name}; {hint}")
        return found

    def _locate(self, index: int) -> tuple[int, int]:
        number = int(np.searchsorted(self._starts, index, "right")) - 1
        return number, index - int(self._starts[number])

    def _row(self, index: int, rng: np.random.Generator) -> Nest:
        number, row = self._locate(index)
        if (found := self._open.get(number)) is None:
            if len(self._open) >= _OPEN_FILES:
                self._open.popitem()  # h5py closes a file with its last dataset
            path = self._paths[number]
            found = self._open[number] = self._datasets(path, open_hdf5(path))
        try:
            return {field: dataset[row] for field, dataset in found.items()}
        except OSError as error:
            self._open.pop(number).clear()  # its handle may be stale
            raise DataError(f"it cannot be read: {error}") from None


@retrying
def _with_rows(path: Path) -> list[str]:
    with open_hdf5(path) as file:
        return [name for name, dataset in datasets(file).items() if dataset.shape]


def open_hdf5(path: Path) -> Any:
    try:
        return h5py.File(path, "r")
    except OSError as error:
        raise DataError(f"cannot read {path} as HDF5: {error}") from None


def datasets(group: Any, above: Sequence[Any] = ()) -> dict[str, Any]:
    """Every dataset under a group, by path. h5py's own walk leaves out links."""
    found = {}
    for name, member in group.items():
        if isinstance(member, h5py.Dataset):
            found[name] = member
        elif isinstance(member, h5py.Group) and member not in (*above, group):
            found |= {f"{name}/{n}": d for n, d in datasets(member, (*above, group)).items()}
    return found
