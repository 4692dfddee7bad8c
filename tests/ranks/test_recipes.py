"""Schedules, no_decay and freeze against plain TensorFlow in one process, on 1 and 3 ranks."""

import math
from collections import defaultdict

import numpy as np
import pytest
import tensorflow as tf

from tests.rigs import reference as plain
from tests.rigs.product import assert_close
from tests.rigs.recipes import (
    BATCH,
    GAMMA,
    PLATEAU,
    RESCUED,
    STEPS,
    add,
    assert_same,
    column,
    first_steps,
)
from tests.rigs.series import Series

THAW = math.ceil(103 / BATCH)  # the steps of one epoch
BETA = "model/norm/beta"
FINE_TUNED = {
    "optimizer": {"name": "adamw", "lr": 0.02, "weight_decay": 0.3},
    "schedule": {"name": "wsd", "warmup": 3, "span": 22, "cooldown": "1 epoch", "floor": 0.001},
    "weight_decay": 0.05,
    "no_decay": ["bias", "*orm*", "out/kernel"],
    "freeze": {"hidden": "1 epoch", "norm": 12},
    "clip_norm": 1.0,
    "moving_average": 0.9,
    "sync_batch_norm": True,
}
LINEAR = {
    "optimizer": {"name": "sgd", "lr": 0.05, "momentum": 0.9},
    "schedule": {"name": "linear", "span": "3 epochs"},
    "freeze": {"kernel": 4},
    "max_micro_batch": 4,
}
# The mean id never improves.
PATIENT = PLATEAU | {"train": {}, "validate": {"every": 4, "metric": "mean_id", "patience": 2}}


@pytest.fixture(scope="module", params=[1, 3], ids=["1 rank", "3 ranks"])
def runs(request, tmp_path_factory):
    series = Series(tmp_path_factory.mktemp("recipes"), request.param)
    add(series, "fine-tuned", "optimisation.py:Normalised", FINE_TUNED)
    add(series, "fine-tuned in parts", "optimisation.py:Normalised", FINE_TUNED, ends=(5, 14))
    add(series, "linear", "tasks.py:Smooth", LINEAR)
    add(series, "plateau", **PLATEAU)
    add(series, "plateau in parts", **PLATEAU, ends=(7, 13))
    for name, ends in (("patient", ()), ("patient in parts", (5, 7))):
        add(series, name, **PATIENT, ends=ends)
    return series.run()


def test_frozen_weights_have_no_gradient_decay_or_moments_until_they_thaw(runs):
    weights = plain.variables(**{"norm/gamma": np.ones(16), "norm/beta": np.zeros(16)})
    thaws = {plain.KERNEL: THAW, plain.BIAS: THAW, GAMMA: 12, BETA: 12}
    adams = defaultdict(plain.Adam, {plain.KERNEL: plain.Adam(decay=0.3)})  # each counts its steps
    moving, average, rows = [np.zeros(16), np.ones(16)], plain.as_arrays(weights), []
    for step, batch in enumerate(plain.training_batches(STEPS, BATCH)):
        trained = {key: x for key, x in weights.items() if step >= thaws.get(key, 0)}
        with tf.GradientTape() as tape:
            features = plain.hidden(weights, batch["x"])
            mean, variance = (x.astype("float32") for x in moving)
            if GAMMA in trained:
                mean, variance = tf.nn.moments(features, [0])
                moving = [
                    0.8 * moving[0] + 0.2 * mean.numpy(),
                    0.8 * moving[1] + 0.2 * variance.numpy(),
                ]
            features = (features - mean) / tf.sqrt(variance + 1e-3) * weights[GAMMA] + weights[BETA]
            loss = tf.reduce_mean((plain.head(weights, features) - batch["y"]) ** 2)
            if plain.KERNEL in trained:
                loss += 0.05 * tf.reduce_sum(weights[plain.KERNEL] ** 2) / 2
        gradients, norm = plain.clipped(tape.gradient(loss, trained), 1.0)
        lr = min(1, (step + 1) / 3) * np.interp(step, [22 - 103 / BATCH, 22], [0.02, 0.001])
        for key, gradient in gradients.items():
            adams[key].apply(weights, {key: gradient}, float(lr))
        average = {key: 0.9 * average[key] + 0.1 * weights[key].numpy() for key in weights}
        rows.append([float(loss), norm, lr])

    run = runs["fine-tuned"]
    statistics = {"model/norm/moving_mean": moving[0], "model/norm/moving_variance": moving[1]}
    assert_close(run.tensors(), plain.as_arrays(weights) | statistics)
    assert_close({f"model/{key[8:]}": x for key, x in run.tensors("average/").items()}, average)
    found = [column(run, name) for name in ("loss", "grad_norm", "lr")]
    np.testing.assert_allclose(found, np.transpose(rows), rtol=1e-5, atol=1e-5)
    assert min(found[1]) < 1 < max(found[1])
    assert "frozen for the first 1 epoch: model/hidden/*" in run.said
    assert "no decay: model/hidden/bias, model/out/*, norm/*" in run.said


def test_a_linear_rate_with_momentum_that_starts_at_the_thaw(runs):
    weights, sgd = plain.variables(), plain.Sgd(0.9)
    rates = np.interp(range(STEPS), [0, 3 * 103 / BATCH], [0.05, 0])
    for step, batch in enumerate(plain.training_batches(STEPS, BATCH)):
        trained = {key: x for key, x in weights.items() if step >= 4 or "bias" in key}
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(plain.errors(weights, batch) ** 2)
        sgd.apply(weights, tape.gradient(loss, trained), float(rates[step]))
    assert_close(runs["linear"].tensors(), plain.as_arrays(weights))
    assert column(runs["linear"], "lr") == pytest.approx(rates)


def test_a_plateau_cuts_the_rate_as_the_validation_scores_say(runs):
    weights, sgd, lr, rates, scores, cut = plain.variables(), plain.Sgd(), 0.3, [], [], 0
    for step, batch in enumerate(plain.training_batches(STEPS, BATCH), 1):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(plain.errors(weights, batch) ** 2)
        sgd.apply(weights, tape.gradient(loss, weights), lr)
        rates.append(lr)
        if step % 2 == 0:
            scores.append(plain.score_smooth(weights, "validation", 20)["loss"])
            if len(scores) - max(np.argmin(scores) + 1, cut) == 2:
                lr, cut = max(lr / 2, 0.1), len(scores)
    assert sorted(set(rates)) == [0.1, 0.15, 0.3]
    assert column(runs["plateau"], "lr") == pytest.approx(rates)
    assert_close(runs["plateau"].tensors(), plain.as_arrays(weights))


@pytest.mark.parametrize("name", ["fine-tuned", "plateau"])
def test_a_run_that_is_made_longer_twice_is_the_unbroken_one(runs, name):
    assert len(first_steps(runs[f"{name} in parts"])) == 3
    assert_same(runs[f"{name} in parts"], runs[name])


def test_patience_leaves_out_the_validation_at_the_end_of_a_shorter_length(runs):
    assert [row["step"] for row in runs["patient in parts"].rows("validation")] == [4, 5, 7, 8, 12]
    assert_same(runs["patient in parts"], runs["patient"])


def test_steps_after_the_rate_has_fallen_to_0_draw_a_warning(runs):
    assert "learning rate is 0 after the schedule's span of 3 epochs" in runs["linear"].said
    assert "learning rate is 0" not in runs["fine-tuned"].said


def test_a_rescue_after_the_thaw_has_the_statistics_and_the_plateau(tmp_path):
    series = Series(tmp_path, ranks=1)
    series.add("unbroken", **RESCUED)
    series.add("rescued", env={"STRIKE": "step 0"}, **RESCUED)
    series.add("rescued", **RESCUED)
    runs = series.run()
    assert first_steps(runs["rescued"]) == [0, 10]
    assert_same(runs["rescued"], runs["unbroken"])
    assert len(set(column(runs["unbroken"], "lr"))) > 2
    assert "train.freeze cannot hold model/dense/bias, to which loss()" in runs["unbroken"].said
