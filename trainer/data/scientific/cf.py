"""What the CF conventions make of a variable's stored numbers: packing, and missing values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ringleader.configs.errors import DataError

# What NetCDF leaves wherever nothing was written. Bytes need all their values.
_DEFAULT_FILLS = {
    **dict.fromkeys(("float32", "float64"), 9.969209968386869e36),
    "int16": -32767,
    "uint16": 65535,
    "int32": -2147483647,
    "uint32": 4294967295,
}
_AS_STORED = "mask_and_scale=False gives the stored values"


class Unpacking:
    """For one variable of one file, since each file may have a scale of its own."""

    def __init__(
        self, name: str, dtype: np.dtype, attributes: Mapping[str, Any], netcdf: bool, asked: bool
    ) -> None:
        """Unless it was `asked` for, a missing integer passes, as a mask's void label must."""
        self._name, self._stored = name, dtype.newbyteorder("=")
        self._dtype = self._stored
        numeric = dtype.kind in "iuf"
        self._attributes = attributes if numeric else {}
        kind = {"true": "u", "false": "i"}.get(_text(self._attributes.get("_Unsigned")).lower())
        if kind and dtype.kind in "iu":
            self._dtype = np.dtype(f"{kind}{dtype.itemsize}")
        self._scale, self._offset = self._factor("scale_factor"), self._factor("add_offset")
        self.is_packed = (self._scale, self._offset) != (None, None)
        self._missing = [*self._as_stored("_FillValue"), *self._as_stored("missing_value")]
        both = self._bound("valid_range")
        self._least = both[:1] if len(both) == 2 else self._bound("valid_min")[:1]
        self._most = both[1:] if len(both) == 2 else self._bound("valid_max")[:1]
        self._marks = bool(self._missing or self._least or self._most)
        unwritten = _DEFAULT_FILLS.get(dtype.name) if self._dtype == self._stored else None
        if netcdf and unwritten and "_FillValue" not in attributes:
            self._missing.append(self._dtype.type(unwritten))
        self._integers = self._dtype.kind in "iu" and not self.is_packed
        self._masks = bool(self._marks or self._missing) and (asked or not self._integers)

    @property
    def effect(self) -> str | None:
        """For a task that has not asked, and may itself do what the attributes say."""
        choice = "pass mask_and_scale=False to from_hdf5 if the task does that too, or else True"
        if self.is_packed:
            return f"is unpacked by its scale_factor and add_offset; {choice}"
        if self._dtype != self._stored:
            return f"is read as {self._dtype}, by its _Unsigned; {choice}"
        if not self._marks:
            return None
        marks = "that its _FillValue, missing_value or valid_range marks as missing"
        if self._integers:
            return (
                f"keeps any integers {marks}; pass mask_and_scale=False to from_hdf5 if the task "
                "deals with them, or True to make their rows bad examples"
            )
        return (
            f"has NaN for any values {marks}; pass mask_and_scale=False to from_hdf5 if the task "
            "looks for the stored ones, or else True"
        )

    def __call__(self, row: Any) -> Any:
        if not (self.is_packed or self._masks or self._dtype != self._stored):
            return row
        stored = np.asarray(row).astype(self._dtype, copy=False)
        if not (self._masks or self.is_packed):
            return stored
        missing = np.zeros(stored.shape, bool)
        for test, marks in (
            (np.equal, self._missing),
            (np.less, self._least),
            (np.greater, self._most),
        ):
            for mark in marks:
                missing |= test(stored, mark)
        if self.is_packed:
            scale = 1.0 if self._scale is None else self._scale
            return np.where(missing, np.nan, stored.astype(float) * scale + (self._offset or 0.0))
        if not missing.any():
            return stored
        if self._dtype.kind != "f":
            raise DataError(
                f"{self._name} holds {stored[missing].flat[0]}, which its _FillValue, "
                f"missing_value or valid_range marks as missing, but no integer is NaN; "
                f"{_AS_STORED}"
            )
        return np.where(missing, self._dtype.type(np.nan), stored)

    def _factor(self, name: str) -> float | None:
        if name not in self._attributes:
            return None
        if len(numbers := _numbers(self._attributes[name])) != 1:
            raise DataError(f"the {name} of {self._name} is not one number; {_AS_STORED}")
        return float(numbers[0])

    def _as_stored(self, name: str) -> list[Any]:
        """A writer may give them in a wider type, or with either sign for unsigned bytes."""
        numbers = _numbers(self._attributes.get(name, ()))
        if self._dtype.kind == "f":
            with np.errstate(over="ignore"):
                return list(numbers[~np.isnan(numbers)].astype(self._dtype))
        return [
            np.array(int(number), fits[0]).astype(self._dtype)[()]
            for number in numbers.tolist()
            if float(number).is_integer()
            and (fits := [t for t in (self._stored, self._dtype) if _holds(t, number)])
        ]

    def _bound(self, name: str) -> list[Any]:
        """One of another type than packed values is in unpacked units, against the conventions."""
        numbers = _numbers(self._attributes.get(name, ()))
        if self.is_packed and numbers.dtype.kind == "f" and self._dtype.kind != "f":
            return []
        return self._as_stored(name)


def _holds(dtype: np.dtype, number: float) -> bool:
    return bool(np.iinfo(dtype).min <= number <= np.iinfo(dtype).max)


def _text(value: Any) -> str:
    first = np.ravel(value)[0] if np.size(value) else ""
    return (first.decode(errors="replace") if isinstance(first, bytes) else str(first)).strip("\0 ")


def _numbers(value: Any) -> np.ndarray:
    if (array := np.ravel(value)).dtype.kind in "iuf":
        return array
    try:
        return np.array([float(_text(value))])
    except ValueError:
        return np.array([])
