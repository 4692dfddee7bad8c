"""One job's folder on a local disk. Its users each hold a shared lock, and the last removes it."""

import fcntl
import os
import shutil
import socket
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ringleader.cluster.files import try_lock
from ringleader.cluster.protocol import job_of
from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.errors import UsageError
from ringleader.trainer.data.files.cache import digest
from ringleader.trainer.staging import copies
from ringleader.trainer.staging.disk import ADVICE, LocalDisk
from ringleader.trainer.staging.meter import Meter

# A link to the file that will say that the job has ended.
_END = "end"


class StagingArea:
    def __init__(self, disk: LocalDisk, folder: RunFolder, launch: str) -> None:
        self.disk, self._launch = disk, launch
        self._end = folder.job_end(job_of(launch))
        self._of_user = f"ringleader-stage-{os.getuid()}-"
        self._of_run = f"{self._of_user}{digest(str(folder.path))}-"
        # The same on every node, for a program that sends its ranks the names of files.
        self.path = disk.path / f"{self._of_run}{digest(job_of(launch))[:8]}"
        self._held: int | None = None

    def hold(self) -> None:
        while self._held is None:
            with suppress(FileExistsError):
                self.path.mkdir(0o700)
            with suppress(FileNotFoundError):  # its last user has just removed it
                self._held = _lock(self.path, fcntl.LOCK_SH)
        with suppress(FileExistsError):
            os.symlink(self._end, self.path / _END)
        mark, host = self.path / f"host-{digest(self._launch)}", socket.gethostname()
        with suppress(FileExistsError):
            os.symlink(host, mark)
        if (other := os.readlink(mark)) != host:
            hosts = " and ".join(sorted([host, other]))
            raise UsageError(f"{self.disk.path} is no local disk, since {hosts} share it; {ADVICE}")

    def release(self, meter: Meter) -> None:
        """Remove it, unless another process of the job still holds it."""
        if self._held is not None:
            fcntl.flock(self._held, fcntl.LOCK_UN)  # the rank's children have the descriptor too
            os.close(self._held)
            self._held = None
        self._clear(self.path, meter)

    def take_over(self, wanted: Collection[Path], meter: Meter) -> None:
        """Take what this run's killed jobs left, and remove what the user's ended jobs left."""
        for other in self.disk.path.glob(f"{self._of_user}*"):
            with suppress(OSError, UsageError):
                end = Path(os.readlink(other / _END))
                if other != self.path and other.name.startswith(self._of_run):
                    self._clear(other, meter, wanted)
                elif other != self.path and (end.exists() or not end.parent.exists()):
                    self._clear(other, meter)

    def _clear(self, path: Path, meter: Meter, wanted: Collection[Path] = ()) -> None:
        try:
            if (descriptor := _lock(path, fcntl.LOCK_EX)) is None:
                return
        except FileNotFoundError:
            return
        try:
            meter.begin("removing files")
            for copy in [x for x in path.iterdir() if not x.is_symlink() and x.is_dir()]:
                if (own := self.path / copy.name) in wanted and not own.exists():
                    copy.rename(own)
                else:
                    copies.remove(copy, self.disk.path, meter)
            shutil.rmtree(path)
        finally:
            os.close(descriptor)


def _lock(path: Path, how: int) -> int | None:
    """A descriptor of the folder that is now at this path, or None if it is taken or gone."""
    status = path.lstat()
    if status.st_uid != os.getuid() or path.is_symlink():
        raise UsageError(f"{path} is in the way, and is not your own folder; {ADVICE}")
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    if (locked := try_lock(descriptor, how, wait=how == fcntl.LOCK_SH)) is None:
        os.close(descriptor)
        raise UsageError(f"{path.parent} is no local disk, since it has no file locks; {ADVICE}")
    with suppress(FileNotFoundError):
        if locked and os.path.samestat(os.fstat(descriptor), path.lstat()):
            return descriptor
    os.close(descriptor)
    return None
