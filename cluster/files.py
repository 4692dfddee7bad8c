"""Files that processes share: written whole or not at all, locked, cached, and measured."""

import errno
import fcntl
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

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
    with ExitStack() as stack:
        with suppress(OSError):  # such as a home that is read-only on a compute node
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            stack.callback(os.close, descriptor)
            if try_lock(descriptor, fcntl.LOCK_EX) is False:
                on_wait()
                try_lock(descriptor, fcntl.LOCK_EX, wait=True)
            stack.callback(try_lock, descriptor, fcntl.LOCK_UN)  # a forked child has it too
        yield


def try_lock(descriptor: int, kind: int, wait: bool = False) -> bool | None:
    """Whether this process now has the lock; None where the file system has no locks.

    Lustre without `flock` says ENOSYS, NFS without its lock daemon ENOLCK, and Cray's DVS 524.
    Nothing stands in for them: a lock file would outlive a rank that is killed on another host.
    """
    try:
        fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
    except OSError as error:
        return False if error.errno in (errno.EAGAIN, errno.EACCES) else None
    return True


def sync(path: Path) -> None:
    """Force a file, or a folder's list of names, onto the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def files_under(path: Path) -> Iterator[Path]:
    """All but folders. A link is one of them, and is not followed."""
    if path.is_symlink() or not path.is_dir():
        yield path
        return
    for parent, folders, files in os.walk(path):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        yield from (Path(parent, name) for name in (*files, *links))


def bytes_in(path: Path) -> int:
    total = 0
    for file in files_under(path):
        with suppress(OSError):  # a live run has just removed it
            total += file.lstat().st_size
    return total
