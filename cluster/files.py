"""Files that processes share: written whole or not at all, locked, and cached."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path


def cache_folder(*parts: str) -> Path:
    return user_cache_path("ringleader").joinpath(*parts)


def unused(path: Path, suffix: str = "") -> Path:
    candidate, number = path.with_name(path.name + suffix), 1
    while candidate.exists():
        number += 1
        candidate = path.with_name(f"{path.name}-{number}{suffix}")
    return candidate


@contextmanager
def atomic_path(
    path: Path, *, shared: bool = False, before_rename: Callable[[], None] = lambda: None
) -> Iterator[Path]:
    """Where to make a file or folder, which becomes `path` once the block has ended well.

    A lone writer always gets the same name, and so replaces whatever a killed one left. Where
    several may write at once, `shared` gives each a random name, with nothing of `path` in it.
    `before_rename` is called once all is on the disk, and may move an old folder out of the way.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex if shared else path.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        yield partial
        for written in (*partial.rglob("*"), partial):
            sync(written)
        before_rename()
        partial.replace(path)
    except BaseException:
        shutil.rmtree(partial, ignore_errors=True)
        with suppress(OSError):
            partial.unlink()
        raise


def write_atomically(path: Path, content: str | bytes, *, shared: bool = False) -> None:
    try:
        with atomic_path(path, shared=shared) as partial:
            partial.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextmanager
def locked(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Keeps processes from repeating each other's work, where the file system has locks."""
    # A soft lock would outlive a rank that is killed on another host, and block every later job.
    lock = FileLock(path, fallback_to_soft=False)
    with suppress(OSError):
        try:
            lock.acquire(blocking=False)
        except Timeout:
            on_wait()
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


def sync(path: Path) -> None:
    """Force a file, or a folder's list of names, onto the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
