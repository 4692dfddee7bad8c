"""Where wheels and logs are kept between set-ups, and the locks that let set-ups share them."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from ringleader.configs.errors import UsageError


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def folder(*parts: str) -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if not base.is_absolute():
        base = Path.home() / ".cache"
    path = base.joinpath("ringleader", "horovod", *parts)
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise UsageError(
            f"cannot write to the cache {path}: {error.strerror}; "
            "set XDG_CACHE_HOME to a folder of your own"
        ) from error
    return path


def keep(file: Path, destination: Path) -> Path:
    """Copies `file` into the folder `destination`, where it appears whole or not at all."""
    with tempfile.TemporaryDirectory(dir=destination) as staging:
        return Path(shutil.copy(file, staging)).replace(destination / file.name)


@contextlib.contextmanager
def locked(directory: Path, say: Callable[[str], None]) -> Iterator[None]:
    with (directory / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("Waiting for another `ringleader setup` to finish")
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError:
            # Some parallel file systems have no locks. `keep` is safe without them.
            pass
        yield
