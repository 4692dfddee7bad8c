"""Middlebury's .flo files. In memory, unknown flow is NaN."""

import os
import struct
from pathlib import Path

import numpy as np

from ringleader.trainer import DataError

_HEADER = struct.Struct("<4sii")
_MAGIC = b"PIEH"
_KNOWN = 1e9  # anything larger stands for unknown
_MAX_PIXELS = 2**27


def read_flo(path: Path) -> np.ndarray:
    """Shape (height, width, 2)."""
    try:
        with path.open("rb") as file:
            magic, width, height = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
            if magic != _MAGIC:
                raise DataError(f"{path} is not a .flo file, which starts with PIEH; replace it")
            size = os.fstat(file.fileno()).st_size - _HEADER.size
            if min(width, height) < 1 or width * height > _MAX_PIXELS or size != 8 * width * height:
                raise DataError(
                    f"{path} claims {width} x {height} pixels and has {max(size, 0):,} bytes of "
                    f"flow, at 8 for each of at most {_MAX_PIXELS:,} pixels; replace it"
                )
            flow = np.frombuffer(bytearray(file.read()), "<f4").reshape(height, width, 2)
    except OSError as error:
        raise DataError(f"cannot read the flow {path}: {error.strerror}") from None
    known = np.abs(flow) <= _KNOWN
    flow[~(known[..., 0] & known[..., 1])] = np.nan
    return flow


def write_flo(path: Path, flow: np.ndarray) -> None:
    values = np.where(np.isfinite(flow), flow, 10 * _KNOWN).astype("<f4")
    path.write_bytes(_HEADER.pack(_MAGIC, flow.shape[1], flow.shape[0]) + values.tobytes())
