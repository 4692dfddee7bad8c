"""TensorBoard's event files for one split."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tensorflow as tf

from ringleader.cluster.files import atomic_path
from ringleader.cluster.run.folder import RunFolder

Event, SessionLog = tf.compat.v1.Event, tf.compat.v1.SessionLog


class Events:
    def __init__(self, folder: RunFolder, split: str) -> None:
        self._folder, self._split = folder, split
        self._last_step = -1
        self._writer: tf.io.TFRecordWriter | None = None
        self._written: dict[str, int] = {}  # the last step of each tag

    def rewind(self, step: int) -> None:
        """Drop the events and pictures that came after this step."""
        self._last_step = step
        for path in self._folder.event_files(self._split):
            self._rewind(path)

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        for tag, value in values.items():
            self.value(step, tag=tag, simple_value=value)
        self.flush()

    def value(self, step: int, tag: str, **content: object) -> None:
        """Add one of Summary.Value's kinds, unless this step has it already."""
        if self._written.get(tag, -1) < step:
            self._written[tag] = step
            self.write(Event(step=step, summary={"value": [{"tag": tag, **content}]}))

    def write(self, event: Any) -> None:
        if self._writer is None:
            path = self._folder.new_event_file(self._split)
            path.parent.mkdir(parents=True, exist_ok=True)
            self._writer = tf.io.TFRecordWriter(str(path))
            self.write(Event(file_version="brain.Event:2"))
            # A TensorBoard that is already open forgets what it read from this step on. It takes
            # a split's first such mark for the plain start of training.
            self.write(Event(step=self._last_step + 1, session_log={"status": SessionLog.START}))
        event.wall_time = time.time()
        self._writer.write(event.SerializeToString())

    def flush(self) -> None:
        if self._writer is not None:
            self._writer.flush()

    def _rewind(self, path: Path) -> None:
        stale = False
        for event in _read(path):
            if self._is_stale(event):
                stale = True
                self._remove_pictures(event)
            else:
                self._written |= {value.tag: event.step for value in event.summary.value}
        if stale:
            # Under a name of its own, since TensorBoard reads every file with "tfevents" in it.
            with (
                atomic_path(path, shared=True) as partial,
                tf.io.TFRecordWriter(str(partial)) as new,
            ):
                for event in _read(path):
                    if not self._is_stale(event):
                        new.write(event.SerializeToString())

    def _remove_pictures(self, event: Any) -> None:
        for value in (value for value in event.summary.value if value.HasField("image")):
            path = self._folder.picture(event.step, value.tag)
            with suppress(OSError):
                if path.read_bytes() == value.image.encoded_image_string:
                    path.unlink()
                    path.parent.rmdir()

    def _is_stale(self, event: Any) -> bool:
        return bool(event.step > self._last_step) and not event.file_version


def _read(path: Path) -> Iterator[Any]:
    with suppress(tf.errors.DataLossError):  # a kill cut the last event short
        yield from map(Event.FromString, tf.compat.v1.io.tf_record_iterator(str(path)))
