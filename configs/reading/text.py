"""Text files as people save them: any usual encoding and line ending."""

import logging
import re
import unicodedata
from functools import cache
from pathlib import Path

import chardet

from ringleader.configs.errors import UsageError

MAX_BYTES = 1 << 20

_WIDE = [f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")]
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", *_WIDE, "cp1252"]
# What pasting leaves and no editor shows: soft hyphens, zero-width spaces, marks of direction.
_INVISIBLE = r"\u00ad\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
_JOINERS = r"\u200c\u200d"  # inside a word these are spelling, in Persian and in emoji
_UNSEEN = re.compile(rf"[{_INVISIBLE}]|(?<![^\0-\x7f])[{_JOINERS}]+|[{_JOINERS}]+$")
_OTHER_SPACE = re.compile(r"(?<! ) *[^\S \t\n][^\S\t\n]*")
_MARGINS = re.compile(rf"^[\s{_INVISIBLE}]+|(?<![\s{_INVISIBLE}])[\s{_INVISIBLE}]+$")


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
    if found["encoding"] == "cp1252":  # nearly any bytes pass for it, other code pages' too
        note(f"{path} is not UTF-8; it is read as Windows-1252")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(
    path: Path, max_bytes: int = MAX_BYTES, error: type[UsageError] = UsageError
) -> list[tuple[int, str]]:
    """Each line of a list with its number, trimmed and unquoted; no blank or `#` lines."""
    lines = []
    for number, raw in enumerate(read_text(path, max_bytes, error).split("\n"), 1):
        # Files that were joined keep their byte-order marks.
        line = raw.strip() if raw.isascii() else _MARGINS.sub("", raw)
        if line.count('"') == 2 and line[0] == line[-1] == '"':
            line = line[1:-1]
        if line and not line.startswith("#"):
            lines.append((number, line))
    return lines


def as_typed(text: str) -> str:
    """What one who sees the text would type: plain spaces, whole accents, and nothing unseen."""
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", _OTHER_SPACE.sub(" ", _UNSEEN.sub("", text))).strip()


def folded(text: str) -> str:
    """For comparing names that look alike but for their letter case."""
    return unicodedata.normalize("NFKC", as_typed(text)).casefold()


@cache
def note(text: str) -> None:
    """Tells once how an ambiguous file is read."""
    logging.getLogger("ringleader").warning(f"note: {text}")
