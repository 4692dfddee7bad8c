"""Amended runs on real ranks, against a single process that changes its settings by hand."""

import math

import numpy as np
import pytest
import tensorflow as tf

from tests.fixtures import problem
from tests.rigs import reference
from tests.rigs.product import assert_close
from tests.rigs.series import Series

COUNT = 103
COSINE = {"name": "cosine", "span": "2 epochs", "reference_batch_size": 16}
BEGUN = {"batch_size": 16, "optimizer": {"name": "adamw", "lr": 0.01, "weight_decay": 0.1}}
FIRST = BEGUN | {"batch_size": 7, "schedule": COSINE, "clip_norm": 0.3}
SECOND = FIRST | {
    "batch_size": 25,
    "weight_decay": 0.05,
    "optimizer": {"name": "adamw", "lr": 0.02, "weight_decay": 0.5},
}
USUAL = {
    "log": {"every": 1},
    "validate": {"every": "0.5 epochs"},
    "checkpoint": {"keep_every": 2},
}


def by_hand():
    """Four steps of 16, four of 7, and then of 25 until two epochs are over."""
    data, stream = problem.examples("train", COUNT), reference.batches(COUNT, 1, 300)[:, 0]
    weights, optimizer, position, rows = reference.variables(), reference.Adam(0.1), 0, []
    while position < 2 * COUNT:
        step = len(rows)
        size, peak, penalty = (16, 0.01, 0) if step < 4 else (7, 0.01, 0)
        if step >= 8:
            size, peak, penalty, optimizer.decay = 25, 0.02, 0.05, 0.5
        batch = {name: x[stream[position : position + size]] for name, x in data.items()}
        with tf.GradientTape() as tape:
            kernels = (weights[key] for key in (reference.KERNEL, reference.OUT_KERNEL))
            loss = tf.reduce_mean(reference.errors(weights, batch) ** 2)
            loss += penalty * sum(map(tf.nn.l2_loss, kernels))
        gradients, rate = tape.gradient(loss, weights), peak
        if step >= 4:
            gradients, _ = reference.clipped(gradients, 0.3)
            rate *= size / 16 * (1 + math.cos(math.pi * position / (2 * COUNT))) / 2
        optimizer.apply(weights, gradients, rate)
        position += size
        rows.append((position, position / COUNT, rate, batch["id"].mean()))
    return reference.as_arrays(weights), rows


@pytest.fixture(scope="module")
def ranks():
    """`make soak` has one."""
    return 3


@pytest.fixture(scope="module")
def runs(ranks, tmp_path_factory):
    series = Series(tmp_path_factory.mktemp("amending"), ranks)
    series.add("amended", train=BEGUN | {"length": 4}, **USUAL)
    series.add("amended", train=FIRST | {"length": 8}, **USUAL)
    series.amend(4)
    series.add("amended", train=SECOND | {"length": "2 epochs"}, **USUAL)
    series.amend(8)
    series.add("fallen-back", train=BEGUN | {"length": "2 epochs"}, **USUAL)
    series.fall_back("amended", 2)
    return series.run()


def test_every_kind_of_amendment_gives_the_references_weights_rates_and_examples(runs):
    weights, rows = by_hand()
    assert_close(runs["amended"].tensors(), weights)
    logged = [
        (x["examples"], x["epoch"], x["lr"], x["mean_id"]) for x in runs["amended"].rows("train")
    ]
    np.testing.assert_allclose(logged, rows, rtol=1e-5)


def test_the_first_config_goes_through_both_amendments_again_after_a_fall_back(runs):
    amended, again = runs["amended"], runs["fallen-back"]
    assert [x["first_step"] for x in again.record()["attempts"][3:]] == [2, 4, 8]
    assert_close(again.tensors(""), amended.tensors(""), 0)
    assert again.rows("train", ["elapsed"]) == amended.rows("train", ["elapsed"])
    assert again.status()["amendments"] == amended.status()["amendments"]


def test_the_record_has_the_modules_that_the_task_imports(runs):
    modules = runs["amended"].record()["modules"]
    assert modules["problem"]["path"] == problem.__file__
    assert not {"numpy", "keras", "tasks"} & modules.keys()


def test_intervals_in_epochs_follow_the_examples(runs):
    # Half an epoch is 51.5 examples; the steps end at 64 (4), 117 (9), 167 (11) and 217 (13).
    assert [row["step"] for row in runs["fallen-back"].rows("validation")] == [4, 9, 11, 13]
