"""The real entry and loop on a lone rank, with a step in NumPy."""

import os
import subprocess
import sys
from functools import partial

import pytest
from safetensors.numpy import load_file

from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.placement import Started
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_manifests
from ringleader.cluster.run.records import RunRecord
from ringleader.cluster.run.tables import read_rows
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load
from ringleader.configs.units import Duration
from ringleader.trainer.control.periodic import PeriodicAction
from ringleader.trainer.control.stopping import Interrupted
from ringleader.trainer.distributed.world import Alone
from ringleader.trainer.training import run_training
from tests.rigs import numpy_training
from tests.rigs.product import CHECKOUT

VALIDATE = PeriodicAction("validate", Duration.parse(2), at_end=True, yields_to_stop=True)


@pytest.fixture
def folder(tmp_path):
    folder = RunFolder.at(tmp_path / "run")
    folder.create()
    return folder


def attempt(folder, *overrides, actions=None, signal_in=None):
    launch = f"launch-{len(read_manifests(folder))}"
    world = Alone(Heartbeat(), Started(0, 1, launch, False))

    def in_step(number):
        if number == signal_in:
            world.heartbeat.ask_to_stop(Exit.INTERRUPTED, "a signal")

    settings = ("train.batch_size=16", "train.length=10", "log.every=4", "validate.metric=loss")
    loaded = load("quickstart", [*settings, "validate.mode=min", *overrides])
    build = partial(numpy_training.build, more_actions=actions, in_step=in_step)
    return run_training(loaded, folder, world, build)


def rows(folder, split, *columns):
    return [tuple(row[name] for name in columns) for row in read_rows(folder.table(split))]


def validation(scores):
    return {VALIDATE: lambda run: run.record_validation("validation", {"loss": next(scores)})}


def test_a_stop_in_mid_window_loses_nothing(folder):
    assert attempt(folder, signal_in=4) == Exit.INTERRUPTED
    assert folder.checkpoint_steps() == [6]  # step 5 carries the vote, which is read during step 6
    assert attempt(folder) == Exit.FINISHED
    expected = [(4, 1, 64, 2.5), (8, 2, 128, 6.5), (10, 2.5, 160, 9.5)]
    assert rows(folder, "train", "step", "epoch", "examples", "loss") == expected
    assert load_file(folder.checkpoint(10) / "state.safetensors")["model/weight"] == 55
    attempts = RunRecord.read(folder.record).attempts
    ends = [(x.first_step, x.step, x.saved_step, x.exit, x.stop_reason) for x in attempts]
    assert ends == [(0, 6, 6, 75, "a signal"), (6, 10, 10, 0, None)]


def test_an_interrupted_action_is_done_first_by_the_next_attempt_and_saved_as_done(folder):
    def interrupted(run):
        run.world.heartbeat.ask_to_stop(Exit.STOPPED, "Ctrl-C")
        run.stop.hold()
        raise Interrupted

    settings = ("checkpoint.keep_best=0", "checkpoint.keep_last=5", "train.length=3")
    assert attempt(folder, *settings, actions={VALIDATE: interrupted}) == Exit.STOPPED
    assert [(x.step, x.values["due"]) for x in read_manifests(folder)] == [(2, ["validate"])]
    attempt(folder, *settings, actions=validation(iter([7, 8])))
    assert rows(folder, "validation", "step", "loss") == [(2, 7), (3, 8)]
    saved = [(x.step, x.values["due"], x.scores) for x in read_manifests(folder)]
    assert saved == [(2, [], {"loss": 7}), (3, [], {"loss": 8})]


def test_early_stopping_ends_with_a_last_row_and_keeps_the_best_and_permanent_checkpoints(folder):
    keeping = ("checkpoint.keep_best=1", "checkpoint.keep_last=1", "checkpoint.keep_every=7")
    actions = validation(iter([5, 3, 4, 3, 9]))
    attempt(folder, "train.length=99", "validate.patience=3", *keeping, actions=actions)
    assert folder.checkpoint_steps() == [4, 7, 10]
    assert rows(folder, "train", "step") == [(4,), (8,), (10,)]
    record = RunRecord.read(folder.record)
    assert (record.best.step, record.best.value) == (4, 3)
    assert "early stopping after 3" in record.attempts[0].stop_reason


def test_an_action_knows_when_the_clock_has_made_its_step_the_last(folder):
    last = []

    def work(run):
        last.append(run.finished)
        run.read_reports()

    actions = {PeriodicAction("test", Duration.parse(1)): work}
    attempt(folder, "train.length=0.05 s", "log.every=1 h", actions=actions)
    assert last == [False] * (len(last) - 1) + [True]


def test_a_checkpoint_that_is_saved_again_is_in_place_whenever_the_disk_is_waited_for(
    folder, monkeypatch
):
    present, fsync = [], os.fsync

    def watched(descriptor):
        present.append(folder.checkpoint(2).exists())
        fsync(descriptor)

    def save_twice(run):
        run.save()
        run.checkpoints.collect(wait=True)
        run.state.variables["model/weight"] += 100
        monkeypatch.setattr(os, "fsync", watched)
        run.save()

    attempt(folder, "train.length=2", actions={VALIDATE: save_twice})
    assert load_file(folder.checkpoint(2) / "state.safetensors")["model/weight"] == 103
    assert set(present) == {True}


def test_the_time_budget_stops_a_run_and_then_refuses_it(folder):
    assert attempt(folder, "resources.max_total_time=0.001 s") == Exit.STOPPED
    assert "max_total_time" in RunRecord.read(folder.record).attempts[0].stop_reason
    with pytest.raises(UsageError, match="raise that to go on"):
        attempt(folder, "resources.max_total_time=0.001 s")


def test_the_loop_and_its_parts_load_no_tensorflow_and_no_mpi():
    code = "import sys, ringleader.trainer.training; print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=CHECKOUT
    )
    loaded = set(done.stdout.split())
    assert {"ringleader.trainer.loop", "ringleader.trainer.control.stopping"} <= loaded
    assert not loaded & {"tensorflow", "keras", "horovod", "mpi4py"}
