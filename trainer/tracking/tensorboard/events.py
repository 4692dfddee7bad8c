"""TensorBoard's event files for one split."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import tensorflow as tf

from ringleader.cluster.run.folder import RunFolder
from ringleader.trainer.tracking.tensorboard.event_file import framed, records
from ringleader.trainer.tracking.tensorboard.texts import as_code_block
from ringleader.trainer.tracking.writers import Writers

Event, SessionLog = tf.compat.v1.Event, tf.compat.v1.SessionLog

TEXTS = "texts/"  # begins the tag of a task's text, which may share its name with a picture

_FIRST_LOOK_BYTES = 1 << 12


class Events:
    """Events are gathered until `flush`."""

    def __init__(self, folder: RunFolder, split: str, writers: Writers) -> None:
        self._place, self._writers = folder.tensorboard / split, writers
        self._files = _EventFiles(folder, split)
        self._gathered: list[Any] = []

    def rewind(self, step: int) -> None:
        """Drop the events, pictures and texts that came after this step."""
        self._writers.put(self._place, partial(self._files.rewind, step))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        for tag, value in values.items():
            self.value(step, tag=tag, simple_value=value)
        self.flush()

    def value(self, step: int, tag: str, **content: object) -> None:
        """Add one of Summary.Value's kinds, unless this step has it already."""
        self.write(Event(step=step, summary={"value": [{"tag": tag, **content}]}))

    def write(self, event: Any) -> None:
        event.wall_time = time.time()
        self._gathered.append(event)

    def flush(self) -> None:
        events, self._gathered = self._gathered, []
        if events:
            work, size = partial(self._files.append, events), sum(x.ByteSize() for x in events)
            self._writers.put(self._place, work, size=size)


class _EventFiles:
    """Each method can be called again after an OSError."""

    def __init__(self, folder: RunFolder, split: str) -> None:
        self._folder, self._split = folder, split
        self._last_step = -1
        self._path: Path | None = None
        self._size = 0
        self._written: dict[str, int] = {}  # the last step of each tag

    def rewind(self, step: int) -> None:
        self._last_step = step
        for path in filter(Path.is_file, self._folder.event_files(self._split)):
            self._rewind(path)

    def append(self, events: list[Any]) -> None:
        written: dict[str, int] = {}
        new = []
        for event in events:
            tags = [value.tag for value in event.summary.value]
            if all(written.get(tag, self._written.get(tag, -1)) < event.step for tag in tags):
                written |= dict.fromkeys(tags, event.step)
                new.append(event)
        if new:
            self._write(new)
            self._written |= written

    def _write(self, events: list[Any]) -> None:
        if self._path is None or (self._size and not self._path.exists()):
            self._path, self._size = self._folder.new_event_file(self._split), 0
        if not self._size:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch()
            now, start = events[0].wall_time, {"status": SessionLog.START}
            # A TensorBoard that is already open forgets what it read from this step on. It takes
            # a split's first such mark for the plain start of training.
            mark = Event(wall_time=now, step=self._last_step + 1, session_log=start)
            events = [Event(wall_time=now, file_version="brain.Event:2"), mark, *events]
        content = b"".join(framed(event.SerializeToString()) for event in events)
        with self._path.open("r+b") as file:
            file.seek(self._size)  # over whatever a failed try has left
            file.write(content)
        self._size += len(content)

    def _rewind(self, path: Path) -> None:
        kept, stale = 0, False
        with path.open("rb") as file:
            for event, end in self._from_last_step(file):
                if event.step > self._last_step and not event.file_version:
                    stale = True
                    self._remove_files(event)
                else:
                    kept, stale = end, False
                    self._written |= {value.tag: event.step for value in event.summary.value}
        if stale:
            os.truncate(path, kept)

    def _from_last_step(self, file: BinaryIO) -> Iterator[tuple[Any, int]]:
        """The events from a little before that step. They are in order, so the rest is not read."""
        size, length = file.seek(0, os.SEEK_END), _FIRST_LOOK_BYTES
        while start := max(size - length, 0):
            if any(event.step < self._last_step for event, _ in islice(_events(file, start), 1)):
                break
            length *= 2
        return _events(file, start)

    def _remove_files(self, event: Any) -> None:
        """Its pictures and texts, if they are as it has them."""
        for value in event.summary.value:
            with suppress(OSError):
                if value.HasField("image"):
                    path = self._folder.picture(event.step, value.tag)
                    unchanged = path.read_bytes() == value.image.encoded_image_string
                elif value.tag.startswith(TEXTS):
                    path = self._folder.text(event.step, value.tag.removeprefix(TEXTS))
                    unchanged = as_code_block(path.read_bytes()) in value.tensor.string_val
                else:
                    continue
                if unchanged:
                    path.unlink()
                    path.parent.rmdir()


def _events(file: BinaryIO, start: int) -> Iterator[tuple[Any, int]]:
    return ((Event.FromString(data), end) for data, end in records(file, start))
