"""Where wheels and logs are kept between set-ups, and the locks that let set-ups share them."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from ringleader.cluster import files
from ringleader.configs.errors import UsageError


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def folder(*parts: str) -> Path:
    path = files.cache_folder("horovod", *parts)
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
    with files.atomic_path(destination / file.name, shared=True) as partial:
        shutil.copy(file, partial)
    return destination / file.name


def locked(directory: Path, say: Callable[[str], None]) -> AbstractContextManager[None]:
    waiting = "Waiting for another `ringleader setup` to finish"
    return files.locked(directory / "lock", lambda: say(waiting))
