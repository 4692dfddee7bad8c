"""TensorBoard's event files for one split."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import tensorflow as tf
from tensorflow.core.util.event_pb2 import Event, SessionLog
from tensorflow.python.lib.io.tf_record import tf_record_iterator

__all__ = ["Event", "Events"]

_PREFIX = "events.out.tfevents"


class Events:
    def __init__(self, folder: Path, last_step: int) -> None:
        """Open the split's history as it was at `last_step`, dropping any later events."""
        self._folder = folder
        self._last_step = last_step
        self._writer: tf.io.TFRecordWriter | None = None
        self._written: dict[str, int] = {}  # the last step of each tag
        for path in sorted(folder.glob(f"{_PREFIX}.*")):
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

    def write(self, event: Event) -> None:
        if self._writer is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            number = len(list(self._folder.glob(f"{_PREFIX}.*")))
            path = self._folder / f"{_PREFIX}.{int(time.time())}.{number:04}.ringleader"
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
            else:
                self._written |= {value.tag: event.step for value in event.summary.value}
        if stale:
            # TensorBoard reads every file with "tfevents" in its name.
            partial = path.with_name(".rewinding.partial")
            with tf.io.TFRecordWriter(str(partial)) as writer:
                for event in _read(path):
                    if not self._is_stale(event):
                        writer.write(event.SerializeToString())
            partial.replace(path)

    def _is_stale(self, event: Event) -> bool:
        return bool(event.step > self._last_step) and not event.file_version


def _read(path: Path) -> Iterator[Event]:
    with suppress(tf.errors.DataLossError):  # a kill cut the last event short
        yield from map(Event.FromString, tf_record_iterator(str(path)))
