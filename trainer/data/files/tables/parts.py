"""The files of one Parquet table: a single one, a pattern's, or a folder of parts."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from ringleader.configs.errors import DataError
from ringleader.trainer.data.files import listing
from ringleader.trainer.data.files.formats import format_of, what_else
from ringleader.trainer.data.files.splits import refuse_several_splits, warn_of_missing_shards

_ANY = re.compile("")
_SUFFIX = re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE)
# These keep the files of replaced and deleted rows beside the current ones.
_VERSIONED = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def is_parquet(path: Path) -> bool:
    """A file's first bytes count before its name. Hive and Athena give theirs no suffix."""
    found = format_of(path)
    return found.name == "Parquet" if found else bool(_SUFFIX.search(path.name))


def find_parts(source: listing.Files) -> list[Path]:
    """In the order of their numbers, which is that of the rows: part.9 comes before part.10."""
    if not isinstance(source, str | os.PathLike):
        return [part for each in source for part in find_parts(each)]
    folder = Path(source)
    if not folder.is_dir():
        return sorted(listing.find_files(source, _SUFFIX, "tables"), key=_by_number)
    for pattern, kind in _VERSIONED.items():
        if any(folder.glob(pattern)):
            raise DataError(
                f"{folder} is a table of {kind}, whose files also hold deleted rows; "
                "export it as plain Parquet"
            )
    # Spark's _SUCCESS and _temporary are no parts.
    names = [
        name for name in listing.walk(folder, _ANY) if not re.search("(^|/)_[^=/]*(/|$)", name)
    ]
    parts = [n for n in names if _SUFFIX.search(n) or ("." not in n and is_parquet(folder / n))]
    if not parts:
        others = what_else(folder / name for name in names)
        raise DataError(f"there are no Parquet files in {os.path.abspath(folder)}{others}")
    refuse_several_splits(folder, parts)
    warn_of_missing_shards(folder / name for name in parts)
    return sorted((folder / name for name in parts), key=_by_number)


def partition_values(part: Path) -> dict[str, str | None]:
    """The columns that folders such as year=2024/ stand for, and that their files lack."""
    pairs = (folder.split("=", 1) for folder in part.parent.parts if "=" in folder)
    return {unquote(key): None if text == _NULL_PARTITION else unquote(text) for key, text in pairs}


def _by_number(path: Path) -> list[str | int]:
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]
