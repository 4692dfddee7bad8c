"""Files that go into the page whole: pictures, texts and CSV tables."""

import base64
import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from ringleader.configs.errors import UsageError
from ringleader.configs.reading.text import read_text

MAX_PICTURE_BYTES = 1 << 20
MAX_TEXT_CHARACTERS = 20_000
_SHRUNK = (1600, 1600)
_NUMBER = re.compile(r"-?\d{1,18}(\.\d+)?(e[-+]?\d+)?")


@dataclass(frozen=True)
class Sheet:
    columns: list[str]
    rows: list[list[Any]]


def data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def image(path: Path) -> str | None:
    """A large one is shrunk, so that the page can be sent by mail. None if it is no whole PNG."""
    try:
        content = path.read_bytes()
        with Image.open(io.BytesIO(content), formats=["PNG"]) as picture:
            picture.load()
            if len(content) <= MAX_PICTURE_BYTES:
                return data_url("png", content)
            picture.thumbnail(_SHRUNK)
            picture.convert("RGB").save(smaller := io.BytesIO(), "JPEG", quality=90)
            return data_url("jpeg", smaller.getvalue())
    except (OSError, SyntaxError, Image.DecompressionBombError):
        return None


def excerpt(path: Path) -> str:
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(MAX_TEXT_CHARACTERS) + ("…" if file.read(1) else "")


def sheet(path: Path) -> Sheet:
    try:
        columns, *rows = filter(None, csv.reader(io.StringIO(read_text(path))))
    except (csv.Error, ValueError, UsageError):
        return Sheet([path.name], [["The file is damaged."]])
    return Sheet(columns, [list(map(_value, row)) for row in rows])


def _value(cell: str) -> int | float | str:
    if match := _NUMBER.fullmatch(cell):
        return float(cell) if any(match.groups()) else int(cell)
    return cell
