"""The IDX format of MNIST and its relatives."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from ringleader.configs.errors import UsageError

MAX_BYTES = 16 << 30

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: str | Path) -> np.ndarray:
    """The file's array: memory-mapped if it is plain, and in memory if it is gzipped."""
    try:
        with open(path, "rb") as probe:
            packed = probe.read(2) == b"\x1f\x8b"
        with gzip.open(path) if packed else open(path, "rb") as file:
            zeros, code, axes = struct.unpack(">HBB", file.read(4))
            if zeros or code not in _TYPES or not axes:
                raise UsageError(f"{path} is not an IDX file")
            shape = struct.unpack(f">{axes}I", file.read(4 * axes))
            dtype = np.dtype(_TYPES[code])
            size, start = math.prod(shape) * dtype.itemsize, file.tell()
            if packed and size > MAX_BYTES:
                raise UsageError(f"{path} claims more than {MAX_BYTES >> 30} GiB; unzip it first")
            body = bytearray()
            while packed and len(body) <= size and (chunk := file.read(1 << 24)):
                body += chunk
        if (len(body) if packed else Path(path).stat().st_size - start) != size:
            raise UsageError(f"{path} is damaged: its length does not match its shape {shape}")
    except (OSError, EOFError, struct.error, zlib.error) as error:
        raise UsageError(f"cannot read {path} as IDX: {error}") from None
    if packed or not size:
        return np.frombuffer(body, dtype).reshape(shape)
    return np.memmap(path, dtype, "r", start, shape)
