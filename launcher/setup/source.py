"""Horovod's source release: fetched, verified, unpacked and patched."""

import hashlib
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

from ringleader.configs.errors import UsageError
from ringleader.launcher.setup import cache, commands

VERSION = "0.28.1"
ARCHIVE = f"horovod-{VERSION}.tar.gz"
SHA256 = "92a43f5a94c43907a56805bad15f19700c62ffc83b7ca483f9e104e229f67ef0"


def patches() -> list[Path]:
    found = (Path(__file__).parent / "patches").glob("*.patch")
    return sorted(found, key=lambda patch: int(patch.name.partition("-")[0]))


def patches_digest() -> str:
    return cache.digest("".join(patch.read_text(encoding="utf-8") for patch in patches()))


def _sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def verify(file: Path) -> None:
    """Refuses a user's file unless it is the very release that the patches were made for."""
    try:
        found = _sha256(file)
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}; --source takes the file {ARCHIVE}") from error
    if found != SHA256:
        raise UsageError(
            f"{file} is not Horovod's source release {ARCHIVE}: its SHA-256 is {found}, "
            f"not {SHA256}; download it again"
        )


def fetch(say: Callable[[str], None], log: Path) -> Path:
    """The release, from the cache or else from the index that pip is configured to use."""
    kept = cache.folder() / ARCHIVE
    if kept.is_file() and _sha256(kept) == SHA256:
        return kept
    say(f"Fetching {ARCHIVE}")
    with tempfile.TemporaryDirectory() as scratch:
        # Given the hash, pip checks the file before it runs the setup.py inside.
        requirement = Path(scratch, "requirement.txt")
        requirement.write_text(f"horovod=={VERSION} --hash=sha256:{SHA256}\n")
        options = ["--no-deps", "--no-build-isolation", "--no-binary=horovod"]
        download = commands.pip("download", *options, "--dest", scratch, "-r", requirement)
        try:
            commands.run("Fetching Horovod's source", download, log)
        except commands.SetupError as error:
            raise commands.SetupError(
                f"{error}\nWithout a network, copy {ARCHIVE} here and run "
                f"`ringleader setup --source {ARCHIVE}`"
            ) from error
        return cache.keep(Path(scratch, ARCHIVE), kept.parent)


def unpack(archive: Path, scratch: Path, log: Path) -> Path:
    """Returns the patched source tree."""
    with tarfile.open(archive) as release:
        # Debian 12's Python has no filters; the checksum has vouched for the contents.
        release.extraction_filter = getattr(tarfile, "data_filter", None)
        release.extractall(scratch)
    tree = scratch / f"horovod-{VERSION}"
    for patch in patches():
        command = ["patch", "--batch", "--fuzz=0", "-p1", "-d", str(tree), "-i", str(patch)]
        commands.run(f"Applying {patch.name}", command, log)
    return tree
