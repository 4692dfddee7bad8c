"""Text files as people save them: any usual encoding and line ending."""

import logging
import unicodedata
from functools import cache
from pathlib import Path

import chardet

from ringleader.configs.errors import UsageError

MAX_BYTES = 1 << 20

_WIDE = [f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")]
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", *_WIDE, "cp1252"]


def read_text(path: Path, max_bytes: int = MAX_BYTES, error: type[UsageError] = UsageError) -> str:
    """The file's text, with no byte-order mark and with `\\n` for every line end."""
    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as cause:
        raise error(f"cannot read {path}: {cause.strerror}") from None
    if len(raw) > max_bytes:
        raise error(f"{path} is larger than the limit of {max_bytes >> 20} MiB")
    found = chardet.detect(
        raw, max_bytes=max_bytes, include_encodings=_ENCODINGS, compat_names=False
    )
    try:
        text = raw.decode(found["encoding"] or "utf-8")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text.rstrip("\0"):
        raise error(f"{path} is not text, or its encoding cannot be told; save it as UTF-8")
    if found["encoding"] == "cp1252":
        _note_windows_1252(path)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(
    path: Path, max_bytes: int = MAX_BYTES, error: type[UsageError] = UsageError
) -> list[tuple[int, str]]:
    """Each line of a list with its number, trimmed and unquoted; no blank or `#` lines."""
    lines = []
    for number, raw in enumerate(read_text(path, max_bytes, error).split("\n"), 1):
        line = raw.lstrip("\ufeff").strip()  # files that were joined keep their marks
        if line.count('"') == 2 and line[0] == line[-1] == '"':
            line = line[1:-1]
        if line and not line.startswith("#"):
            lines.append((number, line))
    return lines


def folded(text: str) -> str:
    """For comparing names that differ only in letter case, or in how their accents are encoded."""
    return unicodedata.normalize("NFKC", text).casefold()


@cache
def _note_windows_1252(path: Path) -> None:
    """Nearly any bytes pass for it, those of other code pages too."""
    logging.getLogger("ringleader").warning(
        f"note: {path} is not UTF-8; it is read as Windows-1252"
    )
