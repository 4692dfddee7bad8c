"""The named arrays of an HDF5, NetCDF or MATLAB 7.3 file."""

import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import h5py

from ringleader.configs.errors import DataError, suggestion
from ringleader.trainer.data.files.formats import format_of, refuse_other_format
from ringleader.trainer.data.scientific.netcdf import ClassicVariable, classic_variables

# How NetCDF-4 marks the dataset, all zeros, that only gives a dimension its length.
_NO_VARIABLE = b"This is a netCDF dimension but not a netCDF variable"

Variable = Any  # an h5py.Dataset or a ClassicVariable


class VariableFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._classic: dict[str, ClassicVariable] | None = None
        if (found := format_of(path)) and found.name == "NetCDF":
            self._file: Any = path.open("rb")
            weakref.finalize(self, self._file.close)  # as h5py closes a file with its last dataset
            self._classic = classic_variables(path, self._file)
        else:
            self._file = open_hdf5(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __getitem__(self, name: str) -> Variable:
        found = self._file.get(name) if self._classic is None else self._classic.get(name)
        if not isinstance(found, h5py.Dataset | ClassicVariable) or _is_placeholder(found):
            hint = suggestion(name, self._all())[:200]
            raise DataError(f"{self.path} has no dataset called {name}; {hint}")
        return found

    def with_rows(self) -> list[str]:
        """Less those that describe an axis of the others, such as latitudes."""
        found = {name: variable for name, variable in self._all().items() if variable.shape}
        inner = across_rows(found)
        return [name for name in found if name not in inner and not name.startswith("#refs#")]

    def homes(self, variable: Variable) -> Iterator[Path]:
        """The files that hold its values: a dataset may be a link, or a view of others."""
        if isinstance(variable, ClassicVariable):
            return
        yield (home := Path(variable.file.filename))
        if not variable.is_virtual or "HDF5_VDS_PREFIX" in os.environ:
            return
        for name in sorted({source.file_name for source in variable.virtual_sources()} - {"."}):
            folders = (home.parent, Path(), home.resolve().parent)
            places = [folder / n for n in (name, os.path.basename(name)) for folder in folders]
            if found := next(filter(Path.is_file, places), None):
                yield found
            elif "%" not in name:  # a pattern
                raise DataError(
                    f"{self.path}: {variable.name} is a virtual dataset whose source {name} is "
                    "missing, for which HDF5 would give fill values; put that file beside it"
                )

    def _all(self) -> Mapping[str, Variable]:
        if self._classic is not None:
            return self._classic
        return {n: found for n, found in datasets(self._file).items() if not _is_placeholder(found)}


def dimensions(variable: Variable) -> Sequence[str | None]:
    """The name of each axis, where the file has one."""
    if isinstance(variable, ClassicVariable):
        return variable.dimensions
    if variable.is_scale:
        return [variable.name, *[None] * (variable.ndim - 1)]
    try:
        return [axis[0].name if len(axis) else None for axis in variable.dims]
    except (RuntimeError, KeyError, OSError):  # copied without its scales, to which it still points
        return [None] * variable.ndim


def across_rows(variables: Mapping[str, Variable]) -> list[str]:
    """Those whose first axis is a later one of another, however alike their lengths are."""
    axes = {name: dimensions(variable) for name, variable in variables.items() if variable.shape}
    later = {axis for own in axes.values() for axis in own[1:] if axis not in (None, own[0])}
    return [name for name, own in axes.items() if own[0] in later]


def is_netcdf(variable: Variable) -> bool:
    return isinstance(variable, ClassicVariable) or any(dimensions(variable))


def missing_filter(variable: Variable) -> str | None:
    """The name of a compression that the dataset has, and this HDF5 lacks."""
    if isinstance(variable, ClassicVariable):
        return None
    settings = variable.id.get_create_plist()
    for code, _, _, name in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            return str(name.decode(errors="replace").partition(";")[0] or code)
    return None


def open_hdf5(path: Path) -> Any:
    try:
        return h5py.File(path, "r")
    except OSError as error:
        refuse_other_format(path, "HDF5", "HDF5")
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


def _is_placeholder(variable: Variable) -> bool:
    name = variable.attrs.get("NAME")
    return isinstance(name, bytes) and name.startswith(_NO_VARIABLE)
