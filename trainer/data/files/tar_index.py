"""One WebDataset shard, read at any example through an index of offsets.

The index has a row for each example, with a cell for its key and one for each extension. Then come
each example's .cls as a number, the keys' text, a summary as JSON, and last the summary's length.
"""

import os
import struct
import tarfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import google_crc32c
import numpy as np
from pydantic import BaseModel, ValidationError

from ringleader.configs.errors import DataError
from ringleader.trainer.data.files.formats import refuse_other_format
from ringleader.trainer.data.files.indexed import Descriptors, IndexedFile, index_of, opened
from ringleader.trainer.data.files.tar_members import Member, examples_in
from ringleader.trainer.data.retrying import retrying

KEY = "__key__"
MAX_EXTENSIONS = 256
DOTS = "a key ends at the first dot of a file's name"

_CELL, _LENGTH = struct.Struct("<QII"), struct.Struct("<Q")
_LABEL, _NO_LABEL = struct.Struct("<q"), -(1 << 63)


class _Summary(BaseModel):
    count: int
    extensions: dict[str, int]  # the number of examples that have each, in the order of the cells


@dataclass(frozen=True, eq=False)
class TarShard(IndexedFile):
    extensions: dict[str, int]

    @classmethod
    @retrying
    def indexed(cls, path: Path) -> "TarShard":
        try:
            index = index_of(path, "tar index", _write_index, _is_whole)
            summary = _summary(index)
            return cls(path, index, summary.count, path.stat().st_size, summary.extensions)
        except OSError as error:
            raise DataError(f"cannot read {path}: {error.strerror}") from error

    def columns(self, extensions: Sequence[str]) -> list[tuple[str, int]]:
        """Those that the shard has, each with its place in a row."""
        known = [KEY, *self.extensions]
        return [(name, known.index(name)) for name in extensions if name in known]

    @retrying
    def having(self, extensions: Sequence[str]) -> np.ndarray:
        """For each example, whether it has one of these."""
        width = 1 + len(self.extensions)
        cells = np.fromfile(self.index, "<u8", 2 * width * self.count).reshape(-1, width, 2)
        return np.asarray(cells[:, [n for _, n in self.columns(extensions)], 0].any(axis=1))

    @retrying
    def labels(self, numbers: range | np.ndarray) -> np.ndarray | None:
        """The .cls of these examples, if each is a number."""
        start = self.count * (1 + len(self.extensions)) * _CELL.size
        labels = np.fromfile(self.index, "<i8", self.count, offset=start)[numbers]
        return None if (labels == _NO_LABEL).any() else labels

    def read(
        self, number: int, fields: Sequence[Sequence[tuple[str, int]]]
    ) -> list[tuple[str, bytes]]:
        """For each field, the extension and content of the first of its columns that is filled."""
        width, found = (1 + len(self.extensions)) * _CELL.size, []
        try:
            files = opened(self)
            row = os.pread(files.index, width, number * width).ljust(width, b"\0")
            for columns in fields:
                for extension, column in columns:
                    start, *rest = _CELL.unpack_from(row, column * _CELL.size)
                    if start:
                        found.append((extension, self._content(files, column, start, *rest)))
                        break
        except OSError as error:
            opened.cache_clear()  # their handles may be stale
            error.add_note(f"while reading {self.path}")
            raise
        if len(found) < len(fields):
            raise self.moved(f"a member of {self.path}")
        return found

    def key(self, number: int) -> str:
        return self.read(number, [[(KEY, 0)]])[0][1].decode(errors="replace")

    def _content(
        self, files: Descriptors, column: int, start: int, size: int, checksum: int
    ) -> bytes:
        if not column:
            return os.pread(files.index, size, start)
        member = os.pread(files.shard, tarfile.BLOCKSIZE + size, start - tarfile.BLOCKSIZE)
        header, content = member[: tarfile.BLOCKSIZE], member[tarfile.BLOCKSIZE :]
        if len(content) != size or google_crc32c.value(header) != checksum:
            raise self.moved(f"a member of {self.path}")
        return content


def _summary(index: Path) -> _Summary:
    with index.open("rb", buffering=0) as file:
        end = file.seek(-_LENGTH.size, os.SEEK_END)
        length = min(_LENGTH.unpack(file.read())[0], end)
        return _Summary.model_validate_json(os.pread(file.fileno(), length, end - length))


def _is_whole(index: Path) -> bool:
    try:
        return bool(_summary(index))
    except ValidationError:
        return False


def _write_index(path: Path, index: BinaryIO) -> None:
    refuse_other_format(path, "a WebDataset shard", "tar")
    examples = examples_in(path)
    extensions = Counter(extension for _, cells in examples for extension in cells)
    if len(extensions) > MAX_EXTENSIONS:
        raise DataError(
            f"{path} has more than {MAX_EXTENSIONS} extensions, such as "
            f".{next(reversed(extensions))}; {DOTS}, so pack it under names with no other dots"
        )
    keys = [key.encode(errors="surrogateescape") for key, _ in examples]
    start = len(examples) * ((1 + len(extensions)) * _CELL.size + _LABEL.size)
    for key, (_, cells) in zip(keys, examples, strict=True):
        row = [Member(start, len(key)), *(cells.get(name, Member()) for name in extensions)]
        index.writelines(_CELL.pack(*cell[:3]) for cell in row)
        start += len(key)
    labels = (cells.get("cls", Member()).number for _, cells in examples)
    index.writelines(_LABEL.pack(_NO_LABEL if label is None else label) for label in labels)
    summary = _Summary(count=len(examples), extensions=extensions).model_dump_json().encode()
    index.writelines([*keys, summary, _LENGTH.pack(len(summary))])
