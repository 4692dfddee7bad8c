"""The image files and labels that a folder, a list or a label table names."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ringleader.configs.errors import ApiError, DataError
from ringleader.configs.reading.text import as_typed
from ringleader.trainer.data.files import listing
from ringleader.trainer.data.files.formats import refuse_other_format, what_else
from ringleader.trainer.data.files.listing import Files
from ringleader.trainer.data.files.splits import refuse_split_folders
from ringleader.trainer.data.files.tables import image_lists
from ringleader.trainer.data.files.tables.classes import Classes, numbered
from ringleader.trainer.data.files.tables.image_names import IMAGE as IMAGE
from ringleader.trainer.data.files.tables.image_names import ImageFinder
from ringleader.trainer.data.files.tables.labels import read_labels


@dataclass(frozen=True)
class Catalogue:
    root: Path
    names: np.ndarray  # as bytes, which take a fraction of the room that a list of paths would
    labels: np.ndarray | None = None  # for each image a number, or a row of them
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
    columns: Sequence[str] = image_lists.COLUMNS,
    classes: Sequence[str] | None = None,
    multi_label: bool | None = None,
) -> Catalogue:
    """`classes` fixes the numbering of named labels, and if empty drops the labels."""
    if isinstance(classes, str) or (classes is not None and len({*classes}) < len(classes)):
        raise ApiError(f"classes must be a list of different names, not {classes!r}")
    classes = None if classes is None else tuple(map(str, classes))
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if path and path.suffix.lower() in image_lists.SUFFIXES and not _is_folder_of_images(path):
        finder = ImageFinder(path, None if root is None else Path(root))
        return _of_list(path, finder, columns, classes, multi_label)
    if multi_label and classes != ():
        raise ApiError(f"multi_label=True needs a list or a table of labels, not {source}")
    if path and path.is_dir():
        return _of_folder(path, classes)
    files = listing.find_files(source, IMAGE, "images", deep=True)
    images = [str(file) for file in files if not path or IMAGE.search(file.name)]
    if files and not images:
        refuse_other_format(files[0], "an image", "image")
        raise DataError(f"there are no images in {source}, by the extensions of its files")
    return Catalogue(Path(), _compact(images))


def _is_folder_of_images(path: Path) -> bool:
    """Spark's labels.parquet is a folder too."""
    return path.is_dir() and any(listing.walk(path, IMAGE))


def _of_folder(root: Path, classes: Classes) -> Catalogue:
    names = list(listing.walk(root, IMAGE))
    if not names:
        others = what_else(entry.path for entry in listing.entries(root))
        raise DataError(f"there are no images in {os.path.abspath(root)}{others}")
    loose = [name for name in names if "/" not in name]
    if classes == () or (classes is None and len(loose) == len(names)):
        return Catalogue(root, _compact(names))
    if loose:
        raise DataError(
            f"{root / loose[0]} is in no class's folder; move it into one, or read the images "
            "without labels (classes=() in a task, --no-labels for pack)"
        )
    classes = classes or _class_folders(root)
    folders = [name.partition("/")[0] for name in names]
    labels = numbered(folders, classes, lambda row: str(root / folders[row]))
    return Catalogue(root, _compact(names), labels, classes)


def _class_folders(root: Path) -> tuple[str, ...]:
    """An empty folder counts, so that a split which lacks a class numbers the others alike."""
    folders = tuple(entry.name for entry in listing.entries(root) if entry.is_dir())
    refuse_split_folders(root, folders)
    seen: dict[str, str] = {}
    for name in folders:
        if (first := seen.setdefault(as_typed(name), name)) != name:
            raise DataError(
                f"the folders {first!a} and {name!a} in {os.path.abspath(root)} look alike, but "
                "would be two classes; move their images into one"
            )
    return folders


def _of_list(
    path: Path,
    finder: ImageFinder,
    columns: Sequence[str],
    classes: Classes,
    multi_label: bool | None,
) -> Catalogue:
    table = image_lists.read_image_list(path, columns, classes != (), finder)
    file, *labelled = table.names
    cells = table.cells(file)
    if "" in cells:
        raise DataError(
            f"{table.where(cells.index(''))}: {file} is empty; fill it or remove the row"
        )
    names = _compact([finder.find(name, table.where(row)) for row, name in enumerate(cells)])
    if not labelled:
        return Catalogue(finder.root, names)
    labels, classes = read_labels(table, classes, multi_label)
    if multi_label:
        names, labels = _one_row_each(names, labels)
    return Catalogue(finder.root, names, labels, classes)


def _one_row_each(names: np.ndarray, marks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A table may have a row for each of an image's classes."""
    _, firsts, groups = np.unique(names, return_index=True, return_inverse=True)
    for row in np.flatnonzero(firsts[groups] != np.arange(len(names))):
        marks[firsts[groups[row]]] |= marks[row]
    return names[np.sort(firsts)], marks[np.sort(firsts)]


def _compact(names: list[str]) -> np.ndarray:
    return np.array([os.fsencode(name) for name in names], bytes)
