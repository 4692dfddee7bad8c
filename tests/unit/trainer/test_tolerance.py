"""The allowances, the list of what they were spent on, and the search for a NaN's example."""

import csv
import gc
import json
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

from ringleader.cluster.guard.failures import RunFailure
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.placement import Started
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import Manifest
from ringleader.configs.loader import load
from ringleader.configs.schema import Tolerate
from ringleader.trainer import Data, Output, Task, WholeBatch
from ringleader.trainer.building import built_task
from ringleader.trainer.building.culprits import Culprits
from ringleader.trainer.control.tolerance import Tolerance
from ringleader.trainer.data.faults import BadExample
from ringleader.trainer.distributed.world import Alone
from ringleader.trainer.tracking.tolerated_list import write_tolerated
from ringleader.trainer.tracking.writers import Writers
from tests.fixtures import problem
from tests.rigs.reference import batches

WORLD = Alone(Heartbeat(), Started.read())


def ledger(folder, values=None, said=None, **allowed):
    warn = (said if said is not None else []).append
    writers = Writers()

    def listing(*entries):
        write_tolerated(RunFolder.at(folder), writers, *entries)
        writers.flush(60)

    saved = json.loads(json.dumps(values or {}))
    return Tolerance(Tolerate(**allowed), WORLD, saved, warn, listing, lambda _: ["=x.jpg"])


def bad(item, split="train"):
    return BadExample(split, item, f"{item}.jpg", "it is cut short")


def listed(folder):
    with (folder / "tolerated.csv").open() as file:
        return [(int(row["step"]), row["example"]) for row in csv.DictReader(file)]


def test_an_example_counts_once_and_the_one_too_many_is_named(tmp_path):
    said = []
    tolerance = ledger(tmp_path, said=said, bad_examples=3)
    tolerance.pass_over(2, [bad(5), bad(5)])
    tolerance.pass_over(4, [bad(5), bad(5, "test")])
    with pytest.raises(RunFailure, match=r"^8\.jpg: it is cut short; .*bad_examples \(now 3\)"):
        tolerance.pass_over(6, [bad(7), bad(5), bad(8)])
    assert listed(tmp_path) == [(2, "5.jpg"), (4, "5.jpg")] and len(said) == 2


def test_a_resume_forgets_what_came_after_its_checkpoint(tmp_path):
    allowed = {"bad_examples": 2, "non_finite_steps": 2}
    first = ledger(tmp_path, **allowed)
    for step in (3, 4):
        first.pass_over(step, [bad(step)])
        assert first.may_skip(step, "the loss")
        first.explain(step)
    assert not first.may_skip(5, "the loss") and len(listed(tmp_path)) == 4
    assert "=x.jpg; to skip such steps, raise tolerate.non_finite_steps (now 2)" in first.explain(5)

    resumed = ledger(tmp_path, first.state(3), **allowed)
    assert listed(tmp_path) == [(3, "3.jpg"), (3, "'=x.jpg")] and resumed.non_finite_left == 1
    resumed.pass_over(4, [bad(3), bad(9)])
    with pytest.raises(RunFailure):
        resumed.pass_over(5, [bad(4)])
    ledger(tmp_path, first.state(2))
    assert not (tmp_path / "tolerated.csv").exists()


def test_a_users_own_file_of_that_name_is_left_alone(tmp_path):
    (tmp_path / "tolerated.csv").write_text("mine")
    ledger(tmp_path, bad_examples=1).pass_over(1, [bad(0)])
    assert (tmp_path / "tolerated.csv").read_text() == "mine"


class Spoilt(Task):
    def build(self):
        layers = keras.layers
        stack = [layers.Dense(6), layers.BatchNormalization(), layers.Dropout(0.3), layers.Dense(1)]
        self.model = keras.Sequential([keras.Input((8,)), *stack])

    def data(self, split):
        data = problem.examples(split, 64)

        def read(index, rng):
            if index in self.unreadable:
                raise KeyError(index)
            factor = np.float32(self.factors.get(index, 1))
            return {name: data[name][index] * factor for name in "xy"} | {"id": index}

        return Data.from_index(64, read) if split in ("train", "test") else None

    def loss(self, batch, training):
        error = self.model(batch["x"], training=training)[:, 0]
        error -= tf.ensure_shape(tf.numpy_function(lambda y: y, [batch["y"]], tf.float32), [None])
        ids = tf.cast(batch["id"], tf.float32)
        spread = WholeBatch(lambda x: tf.reduce_mean((x - tf.reduce_mean(x)) ** 2), error)
        metrics = {"id": ids, "top": WholeBatch(tf.reduce_max, ids)}
        return Output({"error": error**2, "spread": spread}, metrics)


@pytest.fixture
def built(monkeypatch):
    def build(*settings, factors=None, unreadable=()):
        task = Spoilt()
        task.factors, task.unreadable = factors or {}, unreadable
        monkeypatch.setattr(built_task, "make_task", lambda _: task)
        settings = ["train.batch_size=16", "validate.every=null", "seed=0", *settings]
        return built_task.BuiltTask(load("quickstart", settings), 0, 1, 1)

    return build


def test_the_examples_behind_a_nan_are_found_and_no_state_moves(built):
    second, third = batches(64, 16, 3)[1:].tolist()
    model = built("train.max_micro_batch=6", factors={third[2]: np.nan, third[13]: 1e25})
    variables = [*model.task.model.variables, *model.state.variables.values()]
    before = [x.numpy().tobytes() for x in variables]
    culprits = Culprits(model, WORLD, Manifest(step=1, position=16, elapsed=0))
    assert culprits.of_step(3) == [f"item {third[2]}", f"item {third[13]}"]
    assert culprits.of_step(2) == []
    assert [x.numpy().tobytes() for x in variables] == before

    gc.collect()  # TensorFlow holds a py_function only weakly
    model.task.factors = {second[0]: np.nan}
    assert culprits.of_step(2) == [f"item {second[0]}"]
    # Its label is so small that only batch norm's variance overflows.
    assert abs(problem.examples("train", 64)["y"][third[13]]) < 0.1
    model.task.factors = {third[13]: 1e20}
    assert culprits.of_step(3) == [f"item {third[13]}"]
    model.task.model.weights[0].assign(np.full((8, 6), np.inf))
    assert culprits.of_step(3) == []  # the model has diverged


# The highest id in each 16 of the good examples, weighted by how many of them are new.
@pytest.mark.parametrize(("first", "top"), [(64, ((17 + 33 + 49) * 16 + 62 * 13) / 61), (9, 8)])
def test_bad_examples_are_left_out_of_the_scores(built, tmp_path, first, top):
    model = built("tolerate.bad_examples=3", f"test.examples={first}", unreadable={0, 5, 63})
    pass_over = partial(ledger(tmp_path, bad_examples=3).pass_over, 1)
    scores = model.splits.test["test"].score(WORLD, lambda: False, pass_over=pass_over)
    good = sorted({*range(first)} - {0, 5, 63})
    assert (scores["id"], scores["top"]) == pytest.approx((np.mean(good), top))
    assert {name for _, name in listed(tmp_path)} == {f"item {n}" for n in (0, 5, 63) if n < first}
