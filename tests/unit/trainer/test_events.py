"""Event files, read back by TensorFlow's own reader."""

import psutil
import pytest
import tensorflow as tf

from ringleader.cluster.run.folder import RunFolder
from ringleader.trainer.tracking.tensorboard.events import Event, Events
from ringleader.trainer.tracking.writers import Writers


def attempt(folder, start, steps):
    events = Events(folder, "train", writers := Writers())
    events.rewind(start)
    for step in steps:
        events.value(step, "a", simple_value=step)
        events.value(step, "b", simple_value=-step)
    events.flush()
    assert writers.flush(60)


def values(folder):
    paths = map(str, folder.event_files("train"))
    records = (x for path in paths for x in tf.compat.v1.io.tf_record_iterator(path))
    events = map(Event.FromString, records)
    return [(x.step, value.tag, value.simple_value) for x in events for value in x.summary.value]


def expected(last):
    return [x for step in range(1, last + 1) for x in ((step, "a", step), (step, "b", -step))]


@pytest.mark.parametrize("torn", [b"", b"\x20\0\0", b"\0" * 9000])
def test_attempts_that_go_back_leave_each_step_once_and_read_little(tmp_path, torn):
    folder = RunFolder(tmp_path)
    attempt(folder, -1, range(1, 10_001))
    (first,) = folder.event_files("train")
    first.write_bytes(first.read_bytes() + torn)
    first.rename(first := first.with_name("events.out.tfevents.9000000000.0000.ringleader"))
    before = psutil.Process().io_counters().read_chars
    attempt(folder, 9990, range(9990, 10_005))
    assert psutil.Process().io_counters().read_chars - before < first.stat().st_size / 3
    assert values(folder) == expected(10_004)
    attempt(folder, 100, range(100, 103))
    assert values(folder) == expected(102)


def test_events_wait_until_their_folder_can_be_made(tmp_path):
    folder = RunFolder(tmp_path)
    folder.tensorboard.touch()
    events = Events(folder, "train", writers := Writers())
    for step in (1, 2):
        events.scalars(step, {"a": step, "b": -step})
    folder.tensorboard.unlink()
    assert writers.flush(60) and values(folder) == expected(2)
