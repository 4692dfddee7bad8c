"""Logs on a storage that fails or stalls, under the real loop."""

import errno
import os
import sys
import threading
from functools import partial
from pathlib import Path

import pytest

from ringleader.cluster import write_queue
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.guard.output import RankOutput
from ringleader.cluster.placement import Started
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.lease import Busy
from ringleader.configs.loader import load
from ringleader.trainer.distributed.world import Alone
from ringleader.trainer.tracking import console, writers
from ringleader.trainer.training import run_training
from tests.rigs import numpy_training
from tests.rigs.product import Run


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(writers, "WARN_SECONDS", 0)
    monkeypatch.setattr(write_queue, "RETRY_SECONDS", 0.01)


def train(path, in_step):
    (folder := RunFolder(path)).create()
    settings = ["train.batch_size=16", "train.length=20", "log.every=1", "checkpoint.every=null"]
    build = partial(numpy_training.build, in_step=in_step)
    world = Alone(Heartbeat(), Started(0, 1, "launch", False))
    return run_training(load("quickstart", settings), folder, world, build)


@pytest.mark.parametrize("fault", ["torn", "written", "stall"])
def test_a_fault_that_passes_loses_no_row_and_doubles_none(tmp_path, monkeypatch, capsys, fault):
    healthy, real_open = threading.Event(), Path.open
    healthy.set()

    class Failing:
        def __init__(self, file):
            self.file = file

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.file.close()

        def write(self, text):
            if fault == "stall":
                healthy.wait()
                return self.file.write(text)
            self.file.write(text[:5] if fault == "torn" else text)
            raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    def opened(path, mode="r", *more, **named):
        file = real_open(path, mode, *more, **named)
        hit = mode == "a" and path.suffix == ".csv" and not healthy.is_set()
        return Failing(file) if hit else file

    monkeypatch.setattr(Path, "open", opened)
    switch = {5: healthy.clear, 15: healthy.set}
    assert train(tmp_path, lambda step: switch.get(step, lambda: None)()) == Exit.FINISHED
    rows = [(row["step"], row["loss"]) for row in Run(tmp_path).rows("train")]
    assert rows == [(step, step) for step in range(1, 21)]
    assert not (tmp_path / "set-aside").exists()
    assert fault == "written" or capsys.readouterr().out.count("warning: cannot write") == 1


def test_a_table_that_can_never_be_written_stops_no_checkpoint(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(writers, "CLOSE_SECONDS", 0.1)
    flush = writers.Writers.flush
    monkeypatch.setattr(writers.Writers, "flush", lambda self, _: flush(self, 0.3))
    (tmp_path / "metrics").write_text("in the place of the folder")
    assert train(tmp_path, lambda step: None) == Exit.FINISHED
    assert Run(tmp_path).steps() == [20]
    assert f"not all could be written to {tmp_path}/metrics/train.csv" in capsys.readouterr().out


def test_a_lost_lease_ends_the_run_before_another_row_is_written(tmp_path):
    steps = []

    def in_step(step):
        steps.append(step)
        if step == 5:
            owner = '{"launch": "other", "host": "n7", "pid": 1, "boot": "x"}'
            (tmp_path / "lease").write_text(owner)

    with pytest.raises(Busy, match="on n7"):
        train(tmp_path, in_step)
    assert Run(tmp_path).logged_step() == 4 and steps[-1] < 20


def test_a_backlog_is_bounded_keeps_its_order_and_holds_up_no_other_file(monkeypatch):
    monkeypatch.setattr(write_queue, "BACKLOG_BYTES", 3_000_000)
    warnings, done, stall = [], [], threading.Event()
    logs = writers.Writers(warn=warnings.append)
    logs.put(Path("slow"), stall.wait, seconds=0)
    for number in range(9):
        logs.put(Path("slow"), partial(done.append, number), size=1_000_000, seconds=0)
    assert logs.put(Path("other"), partial(done.append, "other"), seconds=60)
    assert not logs.flush(0.01)
    stall.set()
    assert logs.flush(60) and done == ["other", 0, 1, 2] and len(warnings) == 1


def test_a_flush_forces_the_tables_onto_the_disk(tmp_path, monkeypatch):
    synced, logs = [], writers.Writers()
    monkeypatch.setattr(os, "fsync", lambda x: synced.append(os.readlink(f"/proc/self/fd/{x}")))
    for name, durable in (("table", True), ("picture", False)):
        logs.put(tmp_path / name, (tmp_path / name).touch, durable=durable)
    assert logs.flush(60) and synced == [str(tmp_path / "table")]


def test_a_reader_of_the_console_that_has_gone_ends_nothing(monkeypatch, capsys):
    source, sink = os.pipe()
    os.close(source)
    with monkeypatch.context() as patch, open(sink, "wb", buffering=0) as raw:
        gone = type("Gone", (), {"write": lambda _, text: raw.write(text.encode())})
        patch.setattr(sys, "stdout", gone())
        console.say("unheard")
    console.say("loss\x1b]0;title\a 1")
    assert console._lines.wait(60) and capsys.readouterr().out == "loss 1\n"


def test_a_ranks_log_that_stalls_holds_up_no_guard_and_catches_up(tmp_path):
    os.mkfifo(log := tmp_path / "rank-0.log")
    with open(os.open(log, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        output, lines = RankOutput(log, False, False), [letter * 50_000 for letter in "abcd"]
        for line in lines:
            output.note(line)  # more than the pipe takes
        os.set_blocking(reader.fileno(), True)
        assert [reader.readline().decode().strip() for _ in lines] == lines
