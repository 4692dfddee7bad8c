"""A rank's record, overwritten in place in room taken at the start, so it survives a full disk."""

import os
from contextlib import suppress
from pathlib import Path

from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.run.records import RankRecord

_BYTES = 16384


class RecordFile:
    def __init__(self, path: Path, record: RankRecord, heartbeat: Heartbeat) -> None:
        self.record = record
        self._path, self._heartbeat = path, heartbeat
        path.parent.mkdir(parents=True, exist_ok=True)
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
        self.write()

    def write(self, last: bool = False) -> None:
        """With the rank's step and timesheet of this moment. The `last` gives the room back."""
        self.record.step, self.record.timesheet = self._heartbeat.step, self._heartbeat.booked()
        text = f"{self.record.model_dump_json(indent=1)}\n".encode()
        with suppress(OSError):
            os.pwrite(self._descriptor, text.ljust(_BYTES), 0)
            if last:
                os.ftruncate(self._descriptor, len(text))

    def move(self, path: Path) -> None:
        with suppress(OSError):
            self._path.rename(path)
