"""The members of a tar, grouped into examples by WebDataset's conventions."""

import posixpath
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import google_crc32c

from ringleader.configs.errors import DataError
from ringleader.trainer.data.files.listing import is_hidden

MAX_MEMBER_BYTES = (2 << 30) - 4096 - tarfile.BLOCKSIZE  # with its header, what one read returns

_MOST_PADDING = 1 << 20
_LABEL_BYTES = 32
_METADATA = re.compile(r"__[^/]*__($|/)|(.*/)?(Thumbs\.db|desktop\.ini)$")
_INTEGER = re.compile(rb"(?:\xef\xbb\xbf)?\s*([-+]?\d{1,18})\s*")


class Member(NamedTuple):
    start: int = 0  # of the content, which follows its header; 0 if the example lacks the member
    size: int = 0
    checksum: int = 0  # of the header, to show that an index is stale
    number: int | None = None  # the content, if that is an integer


def integer(content: bytes) -> int | None:
    return int(found[1]) if (found := _INTEGER.fullmatch(content)) else None


def examples_in(path: Path) -> list[tuple[str, dict[str, Member]]]:
    """In the order of their first members. GNU tar scatters a key's, unless it is told to sort."""
    examples: list[tuple[str, dict[str, Member]]] = []
    latest: dict[str, dict[str, Member]] = {}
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


def _files(path: Path) -> list[tuple[str, Member | str]]:
    """Each name with where its content is, or else with why that cannot be read."""
    files: list[tuple[str, Member | str]] = []
    targets: dict[int, str] = {}
    for member, head in _members(path):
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
            checksum = google_crc32c.value(head[: tarfile.BLOCKSIZE])
            number = integer(head[tarfile.BLOCKSIZE :])
            files.append((name, Member(member.offset_data, member.size, checksum, number)))
    by_name = dict(files)
    for place, target in targets.items():
        name, problem = files[place]
        files[place] = name, by_name.get(target, problem)
    return files


def _members(path: Path) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    """Each with its header, and its content if that is as short as a label.

    Shards that `cat` has joined have end marks between them.
    """
    name = None
    with path.open("rb") as file:
        try:
            while True:
                archive: Any = tarfile.TarFile(fileobj=file, encoding="utf-8")
                while member := archive.next():
                    archive.members.clear()
                    file.seek(member.offset_data - tarfile.BLOCKSIZE)
                    short = member.size if member.size <= _LABEL_BYTES else 0
                    yield member, file.read(tarfile.BLOCKSIZE + short)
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
