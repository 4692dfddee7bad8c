"""Freezing beside each other feature of the step, and plateaus through failures and going back."""

import numpy as np
import pytest
import tensorflow as tf

from tests.rigs import reference as plain
from tests.rigs.product import Run, assert_close, ringleader, write_config
from tests.rigs.recipes import BATCH, RESCUED, STEPS, add, assert_same, column, first_steps
from tests.rigs.series import Series

THAW = 5
SGD = {"optimizer": {"name": "sgd", "lr": 0.1, "momentum": 0.5}, "freeze": {"hidden": THAW}}
SPARSE = {"optimizer": {"lr": 0.01}, "freeze": {"large": THAW, "small": 9}}
DUEL = {"optimizer": {"name": "sgd", "lr": 0.1}, "freeze": {"hidden": THAW, "critic": 9}}
OPTIMIZERS = ("adafactor", "lamb", "lion", "muon", "nadam", "rmsprop")


@pytest.fixture(scope="module", params=[1, 3], ids=["1 rank", "3 ranks"])
def runs(request, tmp_path_factory):
    series = Series(tmp_path_factory.mktemp("recipes"), request.param)
    narrow, overlap = "optimisation.py:Narrow", {"overlap": True}
    add(series, "xla", "tasks.py:Smooth", SGD | {"xla": True}, allreduce=overlap)
    add(series, "float16", narrow, SGD | {"precision": "mixed_float16"}, ends=(3,))
    add(series, "sparse", "optimisation.py:Embedded", SPARSE, ends=(THAW,))
    add(series, "duel", "optimisation.py:Duel", DUEL)
    for name in OPTIMIZERS if request.param == 1 else ():
        train = {
            "optimizer": {"name": name, "lr": 0.01, "weight_decay": 0.1},
            "freeze": {"hidden": THAW, "out/bias": STEPS},
            "no_decay": "bias",
        }
        add(series, name, "tasks.py:Smooth", train)
        add(series, f"{name} in parts", "tasks.py:Smooth", train, ends=(3, 8))
    return series.run()


def thawed(weights, step, **thaws):
    def is_frozen(key):
        return any(name in key and step < thaw for name, thaw in thaws.items())

    return {key: value for key, value in weights.items() if not is_frozen(key)}


@pytest.mark.parametrize(("name", "scale", "tolerance"), [("xla", 1, 1e-5), ("float16", 0.1, 2e-3)])
def test_compiled_and_mixed_precision_steps_thaw(runs, name, scale, tolerance):
    weights, sgd = plain.variables(), plain.Sgd(0.5)
    for step, batch in enumerate(plain.training_batches(STEPS, BATCH)):
        with tf.GradientTape() as tape:
            loss = scale * tf.reduce_mean(plain.errors(weights, batch) ** 2)
        sgd.apply(weights, tape.gradient(loss, thawed(weights, step, hidden=THAW)), 0.1)
    assert_close(runs[name].tensors(), plain.as_arrays(weights), tolerance)


def test_sparse_gradients_begin_at_the_thaw(runs):
    weights = plain.variables(
        **{"large/embeddings": np.zeros((40_000, 8)), "small": np.zeros((3, 8))}
    )
    adams = {key: plain.Adam() for key in weights}
    for step, batch in enumerate(plain.training_batches(STEPS, BATCH)):
        with tf.GradientTape() as tape:
            rows = tf.gather(weights["model/large/embeddings"], batch["id"] % 7 * 5000)
            rows += tf.gather(weights["model/small"], batch["id"] % 3)
            loss = tf.reduce_mean(plain.errors(weights, batch | {"x": batch["x"] + rows}) ** 2)
        for key, gradient in tape.gradient(
            loss, thawed(weights, step, large=THAW, small=9)
        ).items():
            adams[key].apply(weights, {key: gradient}, 0.01)
    assert_close(runs["sparse"].tensors(), plain.as_arrays(weights) | {"model/unused": np.ones(2)})


def test_an_objective_that_is_wholly_frozen_is_passed_over(runs):
    weights = plain.variables(critic=[0.5, -0.25])
    for step, batch in enumerate(plain.training_batches(STEPS, BATCH)):
        with tf.GradientTape(persistent=True) as tape:
            own, judge = plain.adversarial_losses(weights, batch)
        gradients = {
            key: tape.gradient(judge if "critic" in key else own, value)
            for key, value in thawed(weights, step, hidden=THAW, critic=9).items()
        }
        plain.Sgd().apply(weights, gradients, 0.1)
    assert_close(runs["duel"].tensors(), plain.as_arrays(weights))
    assert column(runs["duel"], "lr_critic") == [None] * 9 + [0.1] * (STEPS - 9)


@pytest.mark.parametrize("runs", [1], indirect=True, ids=["1 rank"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_other_optimizers_hold_what_is_frozen_and_resume_across_the_thaw(runs, name):
    assert_same(runs[f"{name} in parts"], runs[name])
    first, last = plain.as_arrays(plain.variables()), runs[name].tensors()
    assert [key for key in first if np.array_equal(first[key], last[key])] == [plain.OUT_BIAS]


def test_an_optimizer_that_is_taken_over_keeps_its_count_for_frozen_weights(tmp_path):
    series = Series(tmp_path, ranks=1)
    add(series, "source", "tasks.py:Smooth", {})
    source = {"path": str(tmp_path / "source"), "optimizer": True}
    add(series, "tuned", "tasks.py:Smooth", {"freeze": {"hidden": THAW}}, init_from=source)
    counts = series.run()["tuned"].tensors("optimizer/main/iteration")
    assert sorted(map(int, counts.values())) == [2 * STEPS - THAW, 2 * STEPS]


def test_a_plateau_and_a_thaw_survive_the_loss_of_rank_0_and_going_back(tmp_path):
    config, run = write_config(tmp_path, **RESCUED), Run(tmp_path / "run")
    for strike in ("kill-scoring 0", "kill-step 0"):
        ringleader("run", config, "-n", 3, "--run-dir", run, env={"STRIKE": strike}).expect(1)
    series = Series(tmp_path, ranks=3)
    series.add("run", **RESCUED)
    series.add("unbroken", **RESCUED)
    unbroken = series.run()["unbroken"]
    assert first_steps(run)[1] == 10
    assert_same(run, unbroken)
    ringleader("resume", run, "--from", 6, "-n", 3).expect(0)
    assert first_steps(run)[-1] == 6
    assert_same(run, unbroken)
