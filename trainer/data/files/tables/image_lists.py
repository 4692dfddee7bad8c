"""A list or a table of images, as a table whose first column names them."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from ringleader.configs.errors import ApiError, DataError
from ringleader.configs.reading.text import note, read_lines
from ringleader.trainer.data.files import listing
from ringleader.trainer.data.files.formats import refuse_other_format
from ringleader.trainer.data.files.tables.delimited import TextTable
from ringleader.trainer.data.files.tables.image_names import IMAGE, SUFFIX, ImageFinder
from ringleader.trainer.data.files.tables.reading import open_table
from ringleader.trainer.data.files.tables.table import DataTable, MissingColumn, column_key
from ringleader.trainer.data.retrying import retrying

COLUMNS = ("file", "label")
SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", *listing.LIST_SUFFIXES)

# What published tables call those two, the likelier first.
_FILE = (
    *("file", "filename", "filepath", "path", "imagepath", "imgpath", "imagename", "imgname"),
    *("image", "img", "imageid", "imgid", "idcode", "id"),
)
_LABEL = ("label", "labels", "class", "classname", "category", "target", "tags")

_LABELLED = re.compile(rf'"?(.*{SUFFIX})"?([\s,;]+)(.*)', re.IGNORECASE)
_GAP = re.compile(r"[\s,;]+")
_WORDS_IN_AN_ID = 16


def read_image_list(
    path: Path, columns: Sequence[str], labelled: bool, finder: ImageFinder
) -> DataTable:
    if path.suffix.lower() in listing.LIST_SUFFIXES:
        refuse_other_format(path, "a list of images")
        lines = _read_lines(path)
        heading = {_squeezed(word) for word in re.split(r'[\s,;"]+', lines[0][1])}
        known = heading & {_squeezed(columns[0] if columns else ""), *_FILE}
        if (
            not known
            or re.search(SUFFIX, lines[0][1], re.IGNORECASE)
            or _id_of(lines[0][1], finder)
        ):
            return _as_table(path, lines, labelled, finder)
    if isinstance(columns, str) or not columns or len({*columns}) < len(columns):
        raise ApiError('columns names the file and its labels, as in ("file", "label")')
    try:
        return open_table(path, columns if labelled else columns[:1])
    except MissingColumn as error:
        if tuple(columns) != COLUMNS:
            raise
        if error.heading and IMAGE.search(error.heading[0]):  # there is no header
            return _as_table(path, _read_lines(path), labelled, finder)
        if not (usual := _usual_columns(error.heading, labelled)):
            raise DataError(
                f'{error}. Call the columns "file" and "label", or name them to from_images with '
                "columns=(...); for images without labels, pass classes=()"
            ) from None
    note(f"{path}: its images are taken from the column {', and labels from '.join(usual)}")
    return open_table(path, usual)


def _squeezed(name: str) -> str:
    return column_key(name).replace(" ", "")


def _usual_columns(heading: Sequence[str], labelled: bool) -> list[str]:
    """A label by another name counts only where no other column could be meant."""
    names = {_squeezed(name): name for name in heading if name}
    if not (file := next((names[key] for key in _FILE if key in names), None)):
        return []
    others = [name for key, name in names.items() if key not in _FILE]
    labels = [names[key] for key in _LABEL if key in names]
    if not labelled or len(names) == 1:
        return [file]
    if "label" in names:
        return [file, names["label"]]
    return [file, *labels] if len(labels) == 1 else [file, *others] if len(others) == 1 else []


@retrying
def _read_lines(path: Path) -> list[tuple[int, str]]:
    if not (lines := read_lines(path, listing.MAX_LIST_BYTES, DataError)):
        raise DataError(f"{path} lists no images")
    return lines


def _as_table(
    path: Path, lines: list[tuple[int, str]], labelled: bool, finder: ImageFinder
) -> TextTable:
    """Each line is a file, perhaps followed by its labels."""
    names, gaps, labels = list[str](), list[str](), list[str]()
    for line, text in lines:
        if IMAGE.search(text):
            name, gap, label = text, "", ""
        elif parts := _LABELLED.fullmatch(text):
            name, gap, label = parts.groups()
        else:
            name, gap, label = _id_of(text, finder) or (_GAP.split(text)[0] or text, "", "")
        if not names or not (label or IMAGE.search(name)):
            finder.find(name, f"{path}:{line}")
        names.append(name)
        gaps.append(gap)
        # A spreadsheet pads each line to the longest.
        padding = "".join(mark for mark in ",;" if mark in gap)
        labels.append(label.rstrip(padding).strip('"') if labelled else "")
    columns = {"file": names} | ({"label": labels} if any(labels) else {})
    skipped = {gap: max(1, gap.count(",") + gap.count(";")) for gap in set(gaps)}
    if any(labels) and len({skipped[gap] for gap, x in zip(gaps, labels, strict=True) if x}) > 1:
        row = next(row for row, gap in enumerate(gaps) if labels[row] and skipped[gap] > 1)
        raise DataError(f"{path}:{lines[row][0]}: the first label of {names[row]} is empty")
    delimiter = next((mark for mark in ";,\t" if any(mark in gap for gap in skipped)), " ")
    return TextTable(path, list(columns), [line for line, _ in lines], columns, delimiter, True)


def _id_of(text: str, finder: ImageFinder) -> tuple[str, str, str] | None:
    """No extension shows where the name ends, so it is the longest that an image has."""
    gaps = list(islice(_GAP.finditer(text), _WORDS_IN_AN_ID))
    for start, end in [(len(text), len(text)), *(gap.span() for gap in reversed(gaps))]:
        if finder.matches(name := text[:start].strip('"')):
            return name, text[start:end], text[end:]
    return None
