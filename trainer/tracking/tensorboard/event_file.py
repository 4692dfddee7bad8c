"""The framing of an event file, which is TFRecord's, read from any place in the file."""

import os
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO

import google_crc32c

_HEADER, _FOOTER = 12, 4
# Where a record may begin: its length is below 4 GiB, and an event's first field is its time.
_BEGINNING = re.compile(rb"(?s)(?=.{4}\0{4}.{4}\x09)")
_BLOCK = 1 << 16


def framed(data: bytes) -> bytes:
    length = struct.pack("<Q", len(data))
    return length + _checksum(length) + data + _checksum(data)


def records(file: BinaryIO, start: int) -> Iterator[tuple[bytes, int]]:
    """The whole ones that begin at or after `start`, each with the place where it ends."""
    size = file.seek(0, os.SEEK_END)
    while start < size:
        if (data := _record_at(file, start)) is None:
            start = _next_beginning(file, start + 1)
        else:
            start += _HEADER + len(data) + _FOOTER
            yield data, start


def _record_at(file: BinaryIO, place: int) -> bytes | None:
    file.seek(place)
    length = file.read(8)
    if file.read(4) != _checksum(length):
        return None
    data = file.read(int.from_bytes(length, "little"))
    return data if file.read(_FOOTER) == _checksum(data) else None


def _next_beginning(file: BinaryIO, place: int) -> int:
    file.seek(place)
    block = file.read(_BLOCK + _HEADER)
    for match in _BEGINNING.finditer(block):
        at = match.start()
        if block[at + 8 : at + _HEADER] == _checksum(block[at : at + 8]):
            return place + at
    return place + _BLOCK


def _checksum(data: bytes) -> bytes:
    crc: int = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)
