"""One TFRecord file, read at any record through an index of offsets.

A record is its length (8 bytes), that length's checksum (4), the data, and the data's checksum (4).
The index holds the offset of each record and then the file's size, each as 8 bytes, low byte first.
"""

import os
import struct
from functools import partial
from pathlib import Path
from typing import BinaryIO

import google_crc32c

from ringleader.configs.errors import DataError
from ringleader.trainer.data.files.formats import refuse_other_format
from ringleader.trainer.data.files.indexed import IndexedFile, index_of, opened
from ringleader.trainer.data.retrying import retrying

MAX_RECORD_BYTES = (2 << 30) - 1  # the most that a protocol buffer holds

_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")
_FRAME = _HEADER.size + _FOOTER.size
_OFFSET, _SPAN = struct.Struct("<Q"), struct.Struct("<QQ")
_COMPRESSED = (b"\x1f\x8b", b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")


class Shard(IndexedFile):
    @classmethod
    @retrying
    def indexed(cls, path: Path) -> "Shard":
        try:
            size = path.stat().st_size
            index = index_of(path, "index", _scan, partial(_ends_at, size))
            return cls(path, index, index.stat().st_size // _OFFSET.size - 1, size)
        except OSError as error:
            raise DataError(f"cannot read {path}: {error.strerror}") from None

    def read(self, number: int) -> bytes:
        try:
            files = opened(self)
            span = os.pread(files.index, _SPAN.size, number * _OFFSET.size)
            start, end = _SPAN.unpack(span.ljust(_SPAN.size, b"\0"))
            fits = _FRAME <= end - start <= MAX_RECORD_BYTES + _FRAME and end <= self.size
            record = os.pread(files.shard, end - start, start) if fits else b""
        except OSError as error:
            opened.cache_clear()  # their handles may be stale
            error.add_note(f"while reading {self.describe(number)}")
            raise
        data = record[_HEADER.size : -_FOOTER.size]
        if _length(record[: _HEADER.size]) != len(data):
            raise self.moved(self.describe(number))
        if _FOOTER.unpack(record[-_FOOTER.size :])[0] != _checksum(data):
            raise _damaged(self.path, number, "its checksum is wrong")
        return data

    def describe(self, number: int) -> str:
        return f"{self.path}, record {number}"


def _checksum(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _length(header: bytes) -> int | None:
    if len(header) < _HEADER.size:
        return None
    length, checksum = _HEADER.unpack(header)
    return int(length) if checksum == _checksum(header[:8]) else None


def _damaged(path: Path, number: int, cause: str) -> DataError:
    return DataError(f"{path}, record {number} is damaged: {cause}; copy or write the file again")


def _ends_at(size: int, index: Path) -> bool:
    with index.open("rb", buffering=0) as file:
        aligned = file.seek(-_OFFSET.size, os.SEEK_END) % _OFFSET.size == 0
        return aligned and file.read() == _OFFSET.pack(size)


def _scan(path: Path, index: BinaryIO) -> None:
    """Hops from header to header, so large records are never read."""
    with path.open("rb") as file:
        size, offset, number = os.fstat(file.fileno()).st_size, 0, 0
        while offset < size:
            file.seek(offset)
            length = _length(header := file.read(_HEADER.size))
            if length is None and not offset:
                if header.startswith(_COMPRESSED):
                    raise DataError(
                        f"{path} is compressed, so it has no random access; unpack it, "
                        "or read it in order with Data.from_dataset"
                    )
                refuse_other_format(path, "TFRecords", "TFRecord")
                raise DataError(f"{path} is not a TFRecord file, or its record 0 is damaged")
            if length is None and len(header) == _HEADER.size:
                raise _damaged(path, number, "the checksum of its length is wrong")
            if length is not None and length > MAX_RECORD_BYTES:
                raise _damaged(path, number, "it claims to be 2 GiB or more")
            if length is None or offset + length + _FRAME > size:
                raise _damaged(path, number, "the file ends in the middle of it")
            index.write(_OFFSET.pack(offset))
            offset, number = offset + length + _FRAME, number + 1
        index.write(_OFFSET.pack(size))
