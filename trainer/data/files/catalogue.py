"""The image files and labels that a folder, a list or a label table names."""

import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ringleader.configs.errors import ApiError, DataError, suggestion
from ringleader.configs.reading.text import folded, read_lines
from ringleader.trainer.data.files import listing
from ringleader.trainer.data.files.listing import Files, PathMatcher
from ringleader.trainer.data.files.table import NUMBER, CsvTable
from ringleader.trainer.data.retrying import retrying

_SUFFIX = r"\.(?:jpe?g|jfif|png|bmp|gif|webp|tiff?|p[bgpn]m)"
IMAGE = re.compile(rf"{_SUFFIX}$", re.IGNORECASE)
_LABELLED = re.compile(rf'"?(.*{_SUFFIX})"?[\s,;]+(.+)', re.IGNORECASE)


@dataclass(frozen=True)
class Catalogue:
    root: Path
    names: np.ndarray  # as bytes, which take a fraction of the room that a list of paths would
    labels: np.ndarray | None = None
    classes: tuple[str, ...] | None = None

    def __len__(self) -> int:
        return len(self.names)

    def name(self, index: int) -> str:
        return os.fsdecode(self.names[index])

    def path(self, index: int) -> Path:
        return self.root / self.name(index)


def find_images(
    source: Files,
    root: str | Path | None = None,
    columns: Sequence[str] = ("file", "label"),
    classes: Sequence[str] | None = None,
) -> Catalogue:
    """`classes` fixes the numbering of named labels, and if empty drops the labels."""
    if isinstance(classes, str) or (classes is not None and len({*classes}) < len(classes)):
        raise ApiError(f"classes must be a list of different names, not {classes!r}")
    classes = None if classes is None else tuple(map(str, classes))
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if path and path.is_dir():
        return _of_folder(path, classes)
    if path and path.suffix.lower() in (".csv", ".tsv"):
        if isinstance(columns, str) or len(columns) not in (1, 2):
            raise ApiError('columns names the file and the label, as in ("file", "label")')
        table = CsvTable.read(path, columns[:1] if classes == () else columns)
    elif path and path.suffix.lower() in listing.LIST_SUFFIXES:
        table = _list_as_table(path, labelled=classes != ())
    else:
        files = listing.find_files(source, IMAGE, "images", deep=True)
        images = [str(file) for file in files if not path or IMAGE.search(file.name)]
        return Catalogue(Path(), _compact(images))
    return _of_table(table, table.path.parent if root is None else Path(root), classes)


def _of_folder(root: Path, classes: tuple[str, ...] | None) -> Catalogue:
    names = list(listing.walk(root, IMAGE))
    if not names:
        raise DataError(f"there are no images in {os.path.abspath(root)}")
    loose = [name for name in names if "/" not in name]
    if classes == () or (classes is None and len(loose) == len(names)):
        return Catalogue(root, _compact(names))
    if loose:
        raise DataError(
            f"{root / loose[0]} is in no class's folder; move it into one, or read the images "
            "without labels (classes=() in a task, --no-labels for pack)"
        )
    # An empty folder counts, so that a split which lacks a class numbers the others alike.
    classes = classes or tuple(entry.name for entry in listing.entries(root) if entry.is_dir())
    folders = [name.partition("/")[0] for name in names]
    labels = _numbered(folders, classes, lambda row: str(root / folders[row]))
    return Catalogue(root, _compact(names), labels, classes)


@retrying
def _list_as_table(path: Path, labelled: bool) -> CsvTable:
    """Each line is a file, perhaps followed by its label."""
    lines, names, labels = [], [], []
    for line, text in read_lines(path, listing.MAX_LIST_BYTES, DataError):
        parts = None if IMAGE.search(text) else _LABELLED.fullmatch(text)
        lines.append(line)
        names.append(parts[1] if parts else text)
        labels.append(parts[2].strip('"') if parts and labelled else "")
    if not lines:
        raise DataError(f"{path} lists no images")
    if any(labels) and not all(labels):
        row = labels.index("")
        raise DataError(f"{path}:{lines[row]}: {names[row]!r} has no label, but other lines do")
    return CsvTable(path, lines, {"file": names} | ({"label": labels} if any(labels) else {}))


def _of_table(table: CsvTable, root: Path, classes: tuple[str, ...] | None) -> Catalogue:
    file, *label = table.cells
    matcher = PathMatcher(table.path, root)
    names = _compact(list(map(matcher.find, table.cells[file], table.lines)))
    if not label:
        return Catalogue(root, names)
    cells = table.cells[label[0]]

    def where(row: int) -> str:
        return f"{table.path}:{table.lines[row]}"

    # Mostly, not only: one "n/a" among numbers is a mistake, and must not turn them into names.
    if classes is None and 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in cells) > len(cells):
        kind = float if any(re.search("[.,eE]", cell) for cell in cells) else int
        return Catalogue(root, names, table.numbers({label[0]: kind})[label[0]])
    if classes is None:
        cells = [unicodedata.normalize("NFC", cell) for cell in cells]
        spellings: dict[str, str] = {}
        for row, cell in enumerate(cells):
            if (first := spellings.setdefault(folded(cell).rstrip("."), cell)) != cell:
                raise DataError(
                    f"{where(row)}: the label {cell!r} is {first!r} on an earlier line; spell "
                    "them alike, or pass classes=[...]"
                )
        classes = tuple(sorted(spellings.values()))
    return Catalogue(root, names, _numbered(cells, classes, where), classes)


def _numbered(
    labels: list[str], classes: tuple[str, ...], where: Callable[[int], str]
) -> np.ndarray:
    loosely = {folded(name): number for number, name in enumerate(classes)}
    numbers = {name: number for number, name in enumerate(classes)}
    for row, label in enumerate(labels):
        if label not in numbers:
            if folded(label) not in loosely:
                hint = suggestion(label, classes)[:200]
                raise DataError(f"{where(row)}: {label!r} is not one of the classes; {hint}")
            numbers[label] = loosely[folded(label)]
    return np.array([numbers[label] for label in labels], np.int64)


def _compact(names: list[str]) -> np.ndarray:
    return np.array([os.fsencode(name) for name in names], bytes)
