"""One WebDataset shard, read at any example through an index of offsets.

The index has a row for each example, with a cell for its key and one for each extension. The keys'
text follows, then a summary as JSON, and last the summary's length.
"""

import os
import posixpath
import re
import resource
import struct
import tarfile
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import google_crc32c
import numpy as np
from pydantic import BaseModel, ValidationError

from ringleader.configs.errors import DataError
from ringleader.trainer.data.files.cache import derived
from ringleader.trainer.data.files.formats import refuse_other_format
from ringleader.trainer.data.files.listing import is_hidden
from ringleader.trainer.data.retrying import retrying

KEY = "__key__"
MAX_MEMBER_BYTES = (2 << 30) - 4096 - tarfile.BLOCKSIZE  # with its header, what one read returns
MAX_EXTENSIONS = 256
DOTS = "a key ends at the first dot of a file's name"

_CELL, _LENGTH = struct.Struct("<QII"), struct.Struct("<Q")
_MOST_PADDING = 1 << 20
_METADATA = re.compile(r"__[^/]*__($|/)|(.*/)?(Thumbs\.db|desktop\.ini)$")
# Each takes two descriptors, and MPI needs its share of the process's limit.
_OPEN_SHARDS = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8, 2048)


class _Cell(NamedTuple):
    start: int = 0  # of the content, which follows its header; 0 if the example lacks the member
    size: int = 0
    checksum: int = 0  # of the header, since a tar has none that would show a stale index


class _Summary(BaseModel):
    count: int
    extensions: dict[str, int]  # the number of examples that have each, in the order of the cells


@dataclass(frozen=True, eq=False)
class TarShard:
    path: Path
    index: Path
    count: int
    size: int
    extensions: dict[str, int]

    @classmethod
    @retrying
    def indexed(cls, path: Path) -> "TarShard":
        try:
            index = derived(path, "tar index", partial(_write_index, path), _is_whole, True)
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

    def read(
        self, number: int, fields: Sequence[Sequence[tuple[str, int]]]
    ) -> list[tuple[str, bytes]]:
        """For each field, the extension and content of the first of its columns that is filled."""
        width, found = (1 + len(self.extensions)) * _CELL.size, []
        try:
            files = _opened(self)
            row = os.pread(files.index, width, number * width).ljust(width, b"\0")
            for columns in fields:
                for extension, column in columns:
                    start, size, checksum = _CELL.unpack_from(row, column * _CELL.size)
                    if start:
                        found.append((extension, files.content(column, start, size, checksum)))
                        break
        except OSError as error:
            _opened.cache_clear()  # their handles may be stale
            error.add_note(f"while reading {self.path}")
            raise
        if len(found) < len(fields):
            raise _moved(self)
        return found

    def key(self, number: int) -> str:
        return self.read(number, [[(KEY, 0)]])[0][1].decode(errors="replace")


class _OpenShard:
    """Closed once the cache has dropped them and no thread is still reading."""

    def __init__(self, shard: TarShard) -> None:
        self._shard = shard
        self.tar, self.index = map(self._open, (shard.path, shard.index))

    def content(self, column: int, start: int, size: int, checksum: int) -> bytes:
        if not column:
            return os.pread(self.index, size, start)
        member = os.pread(self.tar, tarfile.BLOCKSIZE + size, start - tarfile.BLOCKSIZE)
        header, content = member[: tarfile.BLOCKSIZE], member[tarfile.BLOCKSIZE :]
        if len(content) != size or google_crc32c.value(header) != checksum:
            raise _moved(self._shard)
        return content

    def _open(self, path: Path) -> int:
        descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        return descriptor


_opened = lru_cache(_OPEN_SHARDS)(_OpenShard)


def _moved(shard: TarShard) -> DataError:
    return DataError(
        f"a member of {shard.path} is not where the index says. If the shard was changed during "
        f"the run, resume; if not, delete {shard.index}"
    )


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
    if not os.access(path, os.R_OK):
        raise DataError(f"cannot read {path}: Permission denied")
    refuse_other_format(path, "a WebDataset shard", "tar")
    examples = _examples(path)
    extensions = Counter(extension for _, cells in examples for extension in cells)
    if len(extensions) > MAX_EXTENSIONS:
        raise DataError(
            f"{path} has more than {MAX_EXTENSIONS} extensions, such as "
            f".{next(reversed(extensions))}; {DOTS}, so pack it under names with no other dots"
        )
    keys = [key.encode(errors="surrogateescape") for key, _ in examples]
    start = len(examples) * (1 + len(extensions)) * _CELL.size
    for key, (_, cells) in zip(keys, examples, strict=True):
        row = [_Cell(start, len(key)), *(cells.get(name, _Cell()) for name in extensions)]
        index.writelines(_CELL.pack(*cell) for cell in row)
        start += len(key)
    summary = _Summary(count=len(examples), extensions=extensions).model_dump_json().encode()
    index.writelines([*keys, summary, _LENGTH.pack(len(summary))])


def _examples(path: Path) -> list[tuple[str, dict[str, _Cell]]]:
    """In the order of their first members. GNU tar scatters a key's, unless it is told to sort."""
    examples: list[tuple[str, dict[str, _Cell]]] = []
    latest: dict[str, dict[str, _Cell]] = {}
    previous = None
    for name, cell in _files(path):
        folder, slash, base = name.rpartition("/")
        stem, _, extension = base.partition(".")
        if not extension or _METADATA.match(name) or _is_added(name):
            continue
        key, extension = folder + slash + stem, extension.lower()
        if isinstance(cell, str):
            raise DataError(f"{path}: {name} {cell}")
        if key == previous and extension in latest[key]:
            raise DataError(f"{path} holds {name} twice in a row; give each example its own key")
        # Shards that were joined may each count their keys from 0.
        if key not in latest or extension in latest[key]:
            latest[key] = {}
            examples.append((key, latest[key]))
        latest[key][extension], previous = cell, key
    return examples


def _is_added(name: str) -> bool:
    return any(is_hidden(part) and part != ".." for part in name.split("/"))


def _files(path: Path) -> list[tuple[str, _Cell | str]]:
    """Each name with where its content is, or else with why that cannot be read."""
    files: list[tuple[str, _Cell | str]] = []
    targets: dict[int, str] = {}
    for member, header in _members(path):
        name = posixpath.normpath(member.name)
        if member.islnk() or member.issym():
            folder = posixpath.dirname(name) if member.issym() else ""
            targets[len(files)] = posixpath.normpath(posixpath.join(folder, member.linkname))
            files.append((name, f"is a link to {member.linkname}; pack it with tar --dereference"))
        elif member.issparse():
            files.append((name, "is stored with holes; pack it without tar --sparse"))
        elif member.size > MAX_MEMBER_BYTES:
            files.append((name, "is too large: a member must be under 2 GiB"))
        elif member.isreg():
            files.append(
                (name, _Cell(member.offset_data, member.size, google_crc32c.value(header)))
            )
    by_name = dict(files)
    for place, target in targets.items():
        name, problem = files[place]
        files[place] = name, by_name.get(target, problem)
    return files


def _members(path: Path) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    """Hops from header to header. Shards that `cat` has joined have end marks between them."""
    name = None
    with path.open("rb") as file:
        try:
            while True:
                archive: Any = tarfile.TarFile(fileobj=file, encoding="utf-8")
                while member := archive.next():
                    archive.members.clear()
                    file.seek(member.offset_data - tarfile.BLOCKSIZE)
                    yield member, file.read(tarfile.BLOCKSIZE)
                    name = member.name
                # tarfile takes a damaged or missing header for the end, without a word.
                file.seek(archive.offset)
                if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                    raise tarfile.ReadError
                if not _skip_zeros(file):
                    return
        except tarfile.TarError:
            where = f"is cut short or damaged at or after {name}" if name else "is not a tar"
            raise DataError(f"{path} {where}; copy or write the file again") from None


def _skip_zeros(file: BinaryIO) -> bool:
    """Whether anything follows them."""
    start, ahead = file.tell(), file.read(_MOST_PADDING + 1)
    zeros = len(ahead) - len(ahead.lstrip(b"\0"))
    if zeros > _MOST_PADDING:  # as a download leaves that made room first, and broke off
        raise tarfile.ReadError
    file.seek(start + zeros - zeros % tarfile.BLOCKSIZE)
    return zeros < len(ahead)
