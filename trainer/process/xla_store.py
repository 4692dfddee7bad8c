"""XLA's compiled code as files of the run folder, each with a checksum."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import xxhash

from ringleader.cluster.files import write_atomically
from ringleader.cluster.run.ownership import XLA_ENTRY, is_ours

# Every rank holds its entries in memory, and each change of the task's code adds more.
MOST_BYTES = 512 << 20
_NAMES = re.compile(r"[0-9a-f]{16}-.+\.pb|\.[0-9a-f]{32}\.partial")


class XlaStore:
    """A `platform` is the digest of all that an entry depends on beyond its name."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._untried = folder / ".untried"

    def prepare(self) -> None:
        """Before any rank reads or writes. If the last attempt failed on them, the entries go."""
        if self._untried.exists() or self._bytes() >= MOST_BYTES:
            self.clear()
        if self._own_files():
            self._untried.touch()

    def confirm(self) -> None:
        """A step has been taken with these entries."""
        self._untried.unlink(missing_ok=True)

    def read(self, platform: str) -> Iterator[tuple[str, bytes]]:
        """The whole entries, by name."""
        for path in self._own_files():
            if path.name.startswith(f"{platform}-"):
                sealed = path.read_bytes()
                header = _header(path.name, entry := sealed[len(_header("", b"")) :])
                if entry and sealed.startswith(header):
                    yield path.name.removeprefix(f"{platform}-"), entry

    def write(self, platform: str, name: str, entry: bytes) -> None:
        """Several ranks may write the same one at once."""
        path = self._folder / f"{platform}-{name}"
        if len(entry) < MOST_BYTES and self._bytes() < MOST_BYTES and is_ours(path, XLA_ENTRY):
            write_atomically(path, _header(path.name, entry) + entry, shared=True)

    def clear(self) -> None:
        for path in self._own_files():
            path.unlink(missing_ok=True)
        self.confirm()
        with suppress(OSError):
            self._folder.rmdir()

    def _own_files(self) -> list[Path]:
        names = sorted(os.listdir(self._folder)) if self._folder.is_dir() else []
        paths = (self._folder / name for name in names if _NAMES.fullmatch(name))
        return [path for path in paths if is_ours(path, XLA_ENTRY)]

    def _bytes(self) -> int:
        total = 0
        for path in self._own_files():
            with suppress(FileNotFoundError):  # another rank has just given it its name
                total += path.stat().st_size
        return total


def _header(name: str, entry: bytes) -> bytes:
    digest = xxhash.xxh3_128(name.encode())
    digest.update(entry)
    return XLA_ENTRY + digest.digest()
