"""The copy of one source: made, sealed, found whole again, and removed."""

import os
import shutil
import socket
import stat
import tempfile
import time
from array import array
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import xxhash
from rich.filesize import decimal

from ringleader.cluster.processes import boot_id
from ringleader.cluster.run.json_record import Record
from ringleader.configs.errors import UsageError
from ringleader.configs.staged import TAR_SUFFIX, StagedPath
from ringleader.configs.units import counted, in_words
from ringleader.trainer.data.files import folder_order
from ringleader.trainer.data.files.cache import BESIDE, digest
from ringleader.trainer.data.files.listing import is_hidden
from ringleader.trainer.data.files.origins import MIRROR, Place
from ringleader.trainer.data.retrying import retried
from ringleader.trainer.staging.disk import LocalDisk
from ringleader.trainer.staging.files import SourceFile, copy_files, list_source
from ringleader.trainer.staging.meter import Meter

_SEAL, _INVENTORY = "seal.json", "inventory"
# How many folders above a source keep their other entries, as links to the originals.
_LEVELS_ABOVE = 2


class Seal(Record):
    """Written last."""

    source: str  # a digest of its files' paths, sizes and times
    boot: str  # nothing is synced, so a copy does not outlast the kernel's cache


class StagedCopy:
    def __init__(self, area: Path, staged: StagedPath) -> None:
        self._staged, source = staged, staged.source
        self.folder = area / digest(f"{source}\0{os.path.abspath(source)}\0{staged.is_tar}")
        self._mirror = str(self.folder / MIRROR)
        self._top = os.path.normpath(os.path.join(os.path.realpath(source.parent), source.name))
        self._local = Path(self._mirror + self._top)

    def place(self) -> Place:
        """Where the task finds the path, once the copy is made."""
        path, source, local = self._staged.path, self._staged.source, self._local
        if self._staged.is_tar and path != source:
            local /= path.relative_to(source)
            if not local.exists():
                raise UsageError(
                    f"paths.{self._staged.name}: {source} holds no {path.relative_to(source)}, "
                    f"but {', '.join(_shown(self._local)[:5]) or 'nothing'}"
                )
        elif self._staged.is_tar and _shown(local) == [f"{TAR_SUFFIX.sub('', source.name)}/"]:
            local /= _shown(local)[0]
        return Place(self.folder, local, path)

    def make(self, disk: LocalDisk, meter: Meter) -> None:
        began, files = time.monotonic(), list_source(self._top, meter)
        seal = Seal(source=digest(*map(repr, files)), boot=boot_id())
        old = Seal.read_if_whole(self.folder / _SEAL)
        if old == seal and _is_intact(self.folder, meter):
            meter.say(f"the copy in {disk.path} is still intact")
            return
        if self.folder.exists():
            why = "unfinished" if old is None else "damaged" if old == seal else "out of date"
            meter.say(f"an earlier copy is {why}")
            remove(self.folder, disk.path, meter)
        contents = [file for file in files if file.kind == stat.S_IFREG]
        size, modified = sum(file.size for file in contents), None
        where = f"{disk.path}{', which is memory' * disk.is_memory}"
        if self._staged.is_tar:
            meter.say(f"unpacking {decimal(size)} in {where}")
            retried(lambda: self._unpack(contents[0], disk, meter), str(self._staged.source))
            # A member's own time may be the same in every version of the archive.
            modified = contents[0].modified
        else:
            room = disk.room()
            for file in files:
                room.take(file.size or room.block * (file.kind == stat.S_IFDIR))
                if file.names:  # for the record of their order
                    room.take(len("\0".join(file.names)))
            room.check(f"paths.{self._staged.name}")
            meter.say(f"copying {counted(len(contents), 'file')}, {decimal(size)}, to {where}")
            meter.begin("copying files", size)
            copy_files(files, self._mirror, meter)
            self._record_order({file.path: file.names for file in files if file.names}, meter)
        self._link_neighbours()
        self._seal(seal, modified, meter)
        meter.say(f"done in {in_words(time.monotonic() - began)}")
        if self._staged.is_tar and self._staged.path == self._staged.source:
            top = _shown(self.place().local)
            if len(top) == 1 and top[0].endswith("/") and top[0] != "train/":
                inner = self.place().local.relative_to(self._local) / top[0]
                setting = f"paths.{self._staged.name}={self._staged.path / inner}"
                meter.say(f"it holds only {top[0]}; to start inside that, write {setting}")

    def _unpack(self, file: SourceFile, disk: LocalDisk, meter: Meter) -> None:
        from ringleader.trainer.staging.archive import unpack

        shutil.rmtree(self._mirror, ignore_errors=True)
        least = disk.room()
        least.take(file.size)
        least.check(f"paths.{self._staged.name}")
        meter.begin("unpacking files", file.size)
        # tar packs a folder in the order that it lists in.
        folders: dict[str, dict[str, None]] = {}
        for member in unpack(file, str(self._local), disk.room(), meter):
            folder = self._top
            for name in (name for name in member.split("/") if name not in ("", ".")):
                folders.setdefault(folder, {})[name] = None
                folder = f"{folder}/{name}"
            meter.tick()
        self._record_order(folders, meter)

    def _record_order(self, folders: Mapping[str, Iterable[str]], meter: Meter) -> None:
        for folder, names in folders.items():
            folder_order.record(self.folder, folder, names)
            meter.tick()

    def _link_neighbours(self) -> None:
        """A list may name ../images, and HDF5 gives zeros for a virtual dataset's missing file."""
        real = Path(os.path.realpath(self._top))
        folders = {*Path(self._top).parents[:_LEVELS_ABOVE], *real.parents[:_LEVELS_ABOVE]}
        for above in folders:  # all first, so that no link leads out of the mirror
            os.makedirs(f"{self._mirror}{above}", exist_ok=True)
        for above in folders:
            with suppress(PermissionError):
                names = retried(partial(os.listdir, above), str(above))
                folder_order.record(self.folder, str(above), names)
                for name in {*names} - {BESIDE, *os.listdir(local := f"{self._mirror}{above}")}:
                    os.symlink(above / name, f"{local}/{name}")

    def _seal(self, seal: Seal, modified: int | None, meter: Meter) -> None:
        """Read-only, since whatever a task wrote here would stay on one node and then be lost."""
        meter.begin("making files read-only")
        for entry in _walk(self._mirror, meter):
            if entry.is_dir(follow_symlinks=False):
                os.chmod(entry, 0o500)
            elif modified is not None and not entry.is_symlink():
                os.chmod(entry, entry.stat().st_mode & 0o500)
                os.utime(entry, ns=(modified, modified))
        pairs = (x for entry in _walk(self._mirror, meter) for x in _marks(self._mirror, entry))
        (self.folder / _INVENTORY).write_bytes(array("Q", pairs))
        seal.write(self.folder / _SEAL)


def remove(folder: Path, keep_in: Path, meter: Meter) -> None:
    """A file that the job has written, as root can, is not ours: it moves to `keep_in`."""
    made, mirror, kept = _inventory(folder), str(folder / MIRROR), ""
    for entry in _walk(mirror, meter):
        if entry.is_dir(follow_symlinks=False):
            os.chmod(entry, 0o700)
        elif made and _is_written(mirror, entry, made):
            kept = kept or tempfile.mkdtemp(prefix="ringleader-kept-", dir=keep_in)
            os.makedirs(os.path.dirname(moved := kept + entry.path[len(mirror) :]), exist_ok=True)
            os.rename(entry, moved)
        else:
            os.unlink(entry)
    if kept:
        print(
            "warning: the job wrote files into staged data, and the original does not have them; "
            f"they are now in {kept} on {socket.gethostname()}. Stage no path that is written to",
            flush=True,
        )
    shutil.rmtree(folder)


def _is_written(mirror: str, entry: os.DirEntry[str], made: dict[int, int]) -> bool:
    """The change time alone also moves with a file's mode, or the removal of its hard link."""
    name, changed = _marks(mirror, entry)
    return name not in made or made[name] < entry.stat(follow_symlinks=False).st_mtime_ns <= changed


def _is_intact(folder: Path, meter: Meter) -> bool:
    mirror, made = str(folder / MIRROR), _inventory(folder)
    meter.begin("checking an earlier copy's files")
    return bool(made) and made == dict(_marks(mirror, entry) for entry in _walk(mirror, meter))


def _inventory(folder: Path) -> dict[int, int]:
    """Empty unless the copy was sealed."""
    with suppress(OSError, ValueError):
        numbers = array("Q", (folder / _INVENTORY).read_bytes())
        if (folder / _SEAL).exists():
            return dict(zip(numbers[::2], numbers[1::2], strict=True))
    return {}


def _marks(mirror: str, entry: os.DirEntry[str]) -> tuple[int, int]:
    """A hash of its name, and the time that the kernel moves on with any change to it."""
    name = xxhash.xxh3_64_intdigest(os.fsencode(entry.path[len(mirror) :]))
    return name, entry.stat(follow_symlinks=False).st_ctime_ns


def _walk(top: str, meter: Meter) -> Iterator[os.DirEntry[str]]:
    """A folder comes before its entries. No link is followed."""
    pending = [top] if os.path.isdir(top) else []
    while pending:
        for entry in list(os.scandir(pending.pop())):
            if entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
            meter.tick(files=1)
            yield entry


def _shown(folder: Path) -> list[str]:
    names = (name for name in sorted(os.listdir(folder)) if not is_hidden(name))
    return [name + "/" * (folder / name).is_dir() for name in names]
