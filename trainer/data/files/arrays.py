"""Arrays in .npy, .npz and IDX files, memory-mapped."""

import gzip
import io
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from ringleader.configs.errors import DataError
from ringleader.trainer.data.files.cache import derived
from ringleader.trainer.data.files.formats import refuse_other_format
from ringleader.trainer.data.retrying import retrying

MAX_UNPACKED_BYTES = 256 << 30
# A compressed array above this size is unpacked into the cache, and mapped from there.
IN_MEMORY_BYTES = 64 << 20

_ARRAY_MEMBER = re.compile(r"(?!__MACOSX/).*\.npy", re.DOTALL)
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    struct.error,
    zlib.error,
    zipfile.BadZipFile,
)


@retrying
def read_idx(path: str | Path) -> np.ndarray:
    """The array in an IDX file, the format of MNIST, plain or gzipped.

    It is memory-mapped or unpacked as in `read_numpy`.
    """
    path = Path(path)
    with _reading(path, "IDX", "gzip") as file:
        packed = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        stream: Any = gzip.open(file) if packed else file  # noqa: SIM115
        zeros, code, axes = struct.unpack(">HBB", stream.read(4))
        if zeros or code not in _IDX_TYPES or not axes:
            refuse_other_format(path, "IDX", "gzip")
            raise DataError(f"{path} is not an IDX file")
        shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
        array = _ArrayHeader(path, "", shape, np.dtype(_IDX_TYPES[code]))
        return array.unpacked(stream) if packed else array.mapped(file.tell(), path.stat().st_size)


@retrying
def read_numpy(path: str | Path) -> Any:
    """The array in a .npy file, or the dict of arrays in a .npz file. Nothing is unpickled.

    Arrays are memory-mapped. A compressed one of up to 64 MiB is unpacked in memory instead, and a
    larger one once into the cache.
    """
    path = Path(path)
    with _reading(path, ".npy or .npz", "NumPy", "zip") as file:
        zipped = file.read(2) == b"PK"
        file.seek(0)
        if not zipped:
            return _numpy_header(path, "", file).mapped(file.tell(), path.stat().st_size)
        with zipfile.ZipFile(file) as archive:
            members = [m for m in archive.infolist() if _ARRAY_MEMBER.fullmatch(m.filename)]
            if not members:
                refuse_other_format(path, ".npy or .npz", "NumPy")
                raise DataError(f"{path} holds no arrays")
            return {m.filename[:-4]: _member(path, file, archive, m) for m in members}


@dataclass(frozen=True)
class _ArrayHeader:
    """An array as its header describes it."""

    path: Path
    member: str
    shape: tuple[int, ...]
    dtype: np.dtype
    order: Literal["C", "F"] = "C"

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def mapped(self, start: int, end: int, file: Path | None = None) -> np.ndarray:
        self._expect(end - start)
        if not self.size:
            return np.empty(self.shape, self.dtype)
        return np.memmap(file or self.path, self.dtype, "r", start, self.shape, self.order)

    def unpacked(self, stream: IO[bytes]) -> np.ndarray:
        if self.size > MAX_UNPACKED_BYTES:
            limit = f"more than {MAX_UNPACKED_BYTES >> 30} GiB"
            raise DataError(f"{self.path} claims to unpack to {limit}; store it uncompressed")
        start = stream.tell()

        def copy(target: IO[bytes]) -> None:
            stream.seek(start)
            while target.tell() <= self.size and (chunk := self._chunk(stream)):
                target.write(chunk)
            self._expect(target.tell())

        if self.size <= IN_MEMORY_BYTES:
            copy(body := io.BytesIO())
            return np.ndarray(self.shape, self.dtype, body.getbuffer(), order=self.order)
        kind = f"unpacked copy {self.member}".strip()
        plain = derived(self.path, kind, copy, lambda p: p.stat().st_size == self.size, False)
        return self.mapped(0, self.size, plain)

    def _chunk(self, stream: IO[bytes]) -> bytes:
        try:
            return stream.read(1 << 20)
        except _DAMAGE as error:  # told apart from a failure to write the copy
            raise DataError(f"{self.path} is damaged: {error}") from None

    def _expect(self, size: int) -> None:
        if size != self.size:
            what = f"the length of {self.member}" if self.member else "its length"
            raise DataError(f"{self.path} is damaged: {what} does not match its shape {self.shape}")


@contextmanager
def _reading(path: Path, kind: str, *own: str) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as file:
            yield file
    except _DAMAGE as error:
        refuse_other_format(path, kind, *own)
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"cannot read {path} as {kind}: {cause}") from None


def _numpy_header(path: Path, member: str, stream: IO[bytes]) -> _ArrayHeader:
    formats = np.lib.format
    first = formats.read_magic(stream) == (1, 0)
    header = formats.read_array_header_1_0 if first else formats.read_array_header_2_0
    shape, fortran, dtype = header(stream)
    if dtype.hasobject:
        raise DataError(
            f"{path} holds pickled objects{member and ' in '}{member}, which could run code and "
            "are never loaded; save arrays of numbers or text"
        )
    return _ArrayHeader(path, member, shape, dtype, "F" if fortran else "C")


def _member(
    path: Path, file: IO[bytes], archive: zipfile.ZipFile, member: zipfile.ZipInfo
) -> np.ndarray:
    with archive.open(member) as stream:
        array = _numpy_header(path, member.filename, stream)
        if member.compress_type != zipfile.ZIP_STORED:
            return array.unpacked(stream)
        header = stream.tell()
    # The member's own header ends in two lengths, which may differ from the directory's.
    file.seek(member.header_offset + 26)
    start = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
    return array.mapped(start + header, start + member.file_size)
