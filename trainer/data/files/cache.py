"""Files derived from a data file, such as its index: made once, by whichever rank comes first."""

import glob
import os
import random
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

import xxhash

from ringleader.cluster.files import atomic_path, cache_folder, locked
from ringleader.configs.errors import UsageError
from ringleader.trainer.data.files.origins import copy_holding, unstaged
from ringleader.trainer.data.retrying import passing_error

BESIDE = ".ringleader"

Indexed = TypeVar("Indexed")


def for_each_shard(index: Callable[[Path], Indexed], paths: Sequence[Path]) -> list[Indexed]:
    """Each rank takes the shards in an order of its own, so that the ranks share the work."""
    found = {path: index(path) for path in random.Random().sample(paths, len(paths))}
    return [found[path] for path in paths]


def derived(
    source: Path,
    kind: str,
    write: Callable[[BinaryIO], None],
    sound: Callable[[Path], bool],
    beside: bool,
) -> Path:
    """What `write` makes of `source` as it is now. A kept file must pass `sound` to be used."""
    status = source.stat()
    stem = f"{source.name[:40]}.{digest(f'{source.name}/{kind}')}"
    name = f"{stem}.{status.st_size}-{status.st_mtime_ns}"
    original, copy = Path(unstaged(str(source))), copy_holding(source)
    own = original.parent / BESIDE

    def kept(folders: list[Path], write: Callable[[BinaryIO], None]) -> Path:
        problems, passing = [], None
        for folder in folders:
            if _usable(folder / name, sound):
                return folder / name
        for folder in folders:
            try:
                _make(folder / name, stem, write, sound)
                return folder / name
            except OSError as error:
                problems.append(f"{folder}: {error.strerror}")
                passing = passing or passing_error(error)
        raise UsageError(
            f"there is nowhere to keep the {kind} of {source} ({'; '.join(problems)}); "
            f"set {'resources.stage_dir' if copy else 'XDG_CACHE_HOME'} to a folder with room"
        ) from passing

    def fetch(file: BinaryIO) -> None:
        """An index goes through the cache, so that not every node of every job must make it."""
        folders = [own] if _usable(own / name, sound) else list(_caches(original))
        with kept(folders, write).open("rb") as shared:
            shutil.copyfileobj(shared, file)

    if not copy:
        return kept([*[own] * beside, *_caches(original)], write)
    # It is read as often as the data is, and so belongs on the same disk.
    return kept([copy / "derived" / digest(str(source.parent))], fetch if beside else write)


def _caches(source: Path) -> Iterator[Path]:
    key = digest(os.path.abspath(source.parent))
    with suppress(RuntimeError):  # a container may have no home at all
        yield cache_folder("data", key)
    # A compute node's home may be read-only or absent. Another user's folder is not to be trusted.
    with suppress(OSError):
        own = Path(tempfile.gettempdir(), f"ringleader-data-{os.getuid()}")
        own.mkdir(0o700, exist_ok=True)
        if own.lstat().st_uid == os.getuid():
            yield own / key


def _make(
    path: Path, stem: str, write: Callable[[BinaryIO], None], sound: Callable[[Path], bool]
) -> None:
    lock_path = path.with_name(f"lock.{stem}")
    with locked(lock_path):
        try:
            if _usable(path, sound):
                return
            with atomic_path(path, shared=True) as partial, partial.open("wb") as file:
                write(file)
            for older in set(path.parent.glob(f"{glob.escape(stem)}.*")) - {path}:
                with suppress(OSError):
                    older.unlink()
        finally:
            with suppress(OSError):
                lock_path.unlink()


def _usable(path: Path, sound: Callable[[Path], bool]) -> bool:
    try:
        return sound(path)
    except OSError:
        return False


def digest(*texts: str) -> str:
    hashed = xxhash.xxh3_64()
    for text in texts:
        hashed.update(os.fsencode(text))
    return hashed.hexdigest()
