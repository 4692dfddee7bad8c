"""The options that image sources and `decode_image` share. Needs no TensorFlow."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ringleader.configs.errors import ApiError

Size = int | Sequence[int] | None

_TYPES = ("uint8", "uint16", "float32")


def _height_and_width(size: Size) -> tuple[int, int] | None:
    if size is None:
        return None
    sides = np.atleast_1d(size).tolist()
    if len(sides) not in (1, 2):
        raise ApiError(f"size is one number or (height, width), not {size!r}")
    for side in sides:
        if type(side) is not int or side < 1:
            raise ApiError(f"size must be a whole number of at least 1, not {side!r}")
    return sides[0], sides[-1]


def _type_name(dtype: Any) -> str:
    """Of a name, or a type of NumPy or TensorFlow."""
    name = getattr(dtype, "name", getattr(dtype, "__name__", dtype))
    if name not in _TYPES:
        raise ApiError(f"dtype must be one of {', '.join(_TYPES)}, not {dtype!r}")
    return str(name)


def checked_decoding(
    size: Size, channels: int, dtype: Any, decode: bool = True
) -> tuple[tuple[int, int] | None, str]:
    """The height and width, and the name of the type."""
    sides, kind = _height_and_width(size), _type_name(dtype)
    if channels not in (1, 3):
        raise ApiError(f"channels must be 1 or 3, not {channels!r}")
    if not decode and (sides, channels, kind) != (None, 3, "uint8"):
        raise ApiError("with decode=False, pass size, channels and dtype to decode_image")
    return sides, kind
