"""Noticing that a run folder was renamed or removed under a job."""

import os
import weakref
from pathlib import Path

from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.errors import UsageError


class FolderMoved(UsageError):
    """Whoever went on writing under the old name would only leave a stray folder."""


class Whereabouts:
    def __init__(self, folder: RunFolder) -> None:
        self._path = folder.path
        self._descriptor = os.open(folder.path, os.O_PATH)
        weakref.finalize(self, os.close, self._descriptor)

    def moved(self) -> str | None:
        """What has become of the folder, if it is no longer in its place."""
        # The kernel follows a rename, though on a shared file system only one by this host.
        now = Path(os.readlink(f"/proc/self/fd/{self._descriptor}"))
        if now != Path(os.path.realpath(self._path)) and os.path.isdir(now):
            return (
                f"the run folder was renamed while the job ran, from {self._path} to {now}; "
                "resume it under that name"
            )
        try:
            self._path.stat()
        except FileNotFoundError:
            return f"the run folder {self._path} was moved or removed while the job ran"
        except OSError:
            pass  # a fault of the storage, which may pass
        return None

    def check(self) -> None:
        if cause := self.moved():
            raise FolderMoved(cause)
