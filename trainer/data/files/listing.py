"""Which files a folder, a pattern or a list of files stands for, in a stable order."""

import glob
import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ringleader.configs.errors import DataError
from ringleader.configs.reading.text import folded, read_lines
from ringleader.trainer.data.files.formats import what_else
from ringleader.trainer.data.files.splits import refuse_several_splits, warn_of_missing_shards
from ringleader.trainer.data.retrying import retrying

MAX_LIST_BYTES = 1 << 30
MAX_BRACED_NAMES = 1_000_000
LIST_SUFFIXES = (".txt", ".lst", ".list")
_ADDED = {"__MACOSX", "@eaDir"}  # by macOS's archiver and by file servers
_BRACES = re.compile(r"\{(\d+\.\.\d+|[^{}]*,[^{}]*)\}")
_URL = re.compile(r"pipe:|[a-z][a-z0-9]+://")

Files = str | Path | Sequence[str | Path]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _ADDED


@retrying
def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return sorted((e for e in found if not is_hidden(e.name)), key=lambda e: e.name)
    except OSError as error:
        raise DataError(f"cannot list {folder}: {error.strerror}") from None


def walk(folder: str | Path, wanted: re.Pattern[str], above: Sequence[str] = ()) -> Iterator[str]:
    """The wanted files at any depth, relative to `folder`. Links are followed, but not in rings."""
    if (real := os.path.realpath(folder)) in above:
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from (f"{entry.name}/{n}" for n in walk(entry.path, wanted, (*above, real)))
        elif wanted.search(entry.name):
            yield entry.name


def find_files(files: Files, wanted: re.Pattern[str], what: str, deep: bool = False) -> list[Path]:
    """`wanted` picks the names from a folder; `what` is for the message when there are none."""
    if not isinstance(files, str | os.PathLike):
        return [path for part in files for path in find_files(part, wanted, what, deep)]
    path = Path(files)
    if path.is_dir():
        own = (e.name for e in entries(path) if wanted.search(e.name) and not e.is_dir())
        found = [path / name for name in (walk(path, wanted) if deep else own)]
        if not found:
            others = what_else([path, *(entry.path for entry in entries(path))])
            raise DataError(f"there are no {what} in {os.path.abspath(path)}{others}")
        if not deep:
            refuse_several_splits(path, [file.name for file in found])
    elif path.is_file() and path.suffix.lower() in LIST_SUFFIXES:
        matcher, lines = PathMatcher(path, path.parent), read_lines(path, MAX_LIST_BYTES, DataError)
        found = [path.parent / matcher.find(name, line) for line, name in lines]
    elif path.is_file():
        return [path]
    elif _URL.match(str(files)):
        raise DataError(f"{files} is not a file, and shuffling needs random access; download it")
    elif _BRACES.search(str(path)) and not glob.glob(str(path), recursive=True):
        return find_files(_without_braces(str(path)), wanted, what, deep)
    elif re.search(r"[*?[]", str(path)):
        matches = map(Path, sorted(glob.glob(str(path), recursive=True)))
        found = [match for match in matches if match.is_file() and _ADDED.isdisjoint(match.parts)]
    else:
        raise DataError(f"{os.path.abspath(path)} does not exist")
    if not found:
        raise DataError(f"there are no {what} in {os.path.abspath(path)}")
    if not deep:
        warn_of_missing_shards(found)
    return found


def _without_braces(pattern: str) -> list[str]:
    """As a shell has them, and WebDataset: {000..146} and {a,b}."""
    choices: list[Sequence[str | int]] = []
    template = ""
    for number, part in enumerate(_BRACES.split(pattern)):
        if number % 2 == 0:
            template += part.replace("{", "{{").replace("}", "}}")
        elif "," in part:
            template += "{}"
            choices.append(part.split(","))
        else:
            ends = part.split("..")
            padded = any(len(end) > 1 and end.startswith("0") for end in ends)
            template += f"{{:0{max(map(len, ends)) if padded else 1}}}"
            first, last = map(int, ends)
            step = 1 if first <= last else -1
            choices.append(range(first, last + step, step)[: MAX_BRACED_NAMES + 1])
    if math.prod(map(len, choices)) > MAX_BRACED_NAMES:
        raise DataError(f"{pattern} stands for more than {MAX_BRACED_NAMES:,} names")
    return [template.format(*chosen) for chosen in itertools.product(*choices)]


class PathMatcher:
    """Checks the names in a list against the disk, with one listing of each folder.

    A list that was made on Windows or macOS may differ in slashes, letter case or accents.
    """

    def __init__(self, source: Path, root: Path) -> None:
        self._source = source
        self._root = root
        self._names: dict[str, set[str]] = {}
        self._folded: dict[str, dict[str, list[str]]] = {}

    def find(self, name: str, line: int) -> str:
        """The name as the disk spells it."""
        name = os.fsdecode(name.encode())  # a job's locale may be ASCII, and the disk's UTF-8
        folder, base = os.path.split(name)
        if base in self._listing(folder) or (self._root / name).is_file():
            return name
        where, found = f"{self._source}:{line}", "/" if name.startswith("/") else ""
        for part in filter(None, re.split(r"[/\\]", name)):
            exact = part in (".", "..") or part in self._listing(found)
            alike = [part] if exact else self._alike(found, part)
            if len(alike) > 1:
                raise DataError(f"{where}: {name} may mean {' or '.join(sorted(alike))}")
            if not alike:
                raise DataError(f"{where}: there is no file {os.path.abspath(self._root / name)}")
            found = os.path.join(found, alike[0])
        return found

    def _listing(self, folder: str) -> set[str]:
        if folder not in self._names:
            try:
                self._names[folder] = set(os.listdir(self._root / folder))
            except (OSError, ValueError):
                self._names[folder] = set()
        return self._names[folder]

    def _alike(self, folder: str, name: str) -> list[str]:
        if folder not in self._folded:
            self._folded[folder] = {}
            for real in self._listing(folder):
                self._folded[folder].setdefault(folded(real), []).append(real)
        return self._folded[folder].get(folded(name), [])
