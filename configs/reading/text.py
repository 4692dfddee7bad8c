"""Text files as people save them: any usual encoding and line ending."""

import codecs
import unicodedata
from pathlib import Path

from ringleader.configs.errors import UsageError

MAX_BYTES = 1 << 20

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """The file's text, with no byte-order mark and with `\\n` for every line end."""
    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > max_bytes:
        raise UsageError(f"{path} is larger than the limit of {max_bytes >> 20} MiB")
    encoding = _encoding(raw)
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        name = encoding.removesuffix("-sig").upper()
        raise UsageError(f"{path}:{line}: this is not {name} text; save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path, max_bytes: int = MAX_BYTES) -> list[tuple[int, str]]:
    """Each line of a list with its number, trimmed and unquoted; no blank or `#` lines."""
    lines = []
    for number, raw in enumerate(read_text(path, max_bytes).split("\n"), 1):
        line = raw.lstrip("\ufeff").strip()  # files that were joined keep their marks
        if line.count('"') == 2 and line[0] == line[-1] == '"':
            line = line[1:-1]
        if line and not line.startswith("#"):
            lines.append((number, line))
    return lines


def folded(text: str) -> str:
    """For comparing names that differ only in letter case, or in how their accents are encoded."""
    return unicodedata.normalize("NFKC", text).casefold()


def _encoding(raw: bytes) -> str:
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return encoding
    if len(raw) >= 2 and (raw[0] == 0) != (raw[1] == 0):
        return "utf-16-be" if raw[0] == 0 else "utf-16-le"
    return "utf-8-sig"
