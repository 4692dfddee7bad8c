"""Each optimisation feature against plain TensorFlow in one process, on 1 and 3 ranks.

Every run is made in two attempts, so each feature also has to survive a resume.
"""

import math

import numpy as np
import pytest
import tensorflow as tf

from tests.rigs import reference as plain
from tests.rigs.product import assert_close
from tests.rigs.series import Series

STEPS, BATCH, BREAK = 24, 16, 9
SPIKE = 4  # in the last place of its batch, which on 3 ranks only rank 2 sees
SPIKED_ID = int(plain.batches(103, BATCH, STEPS)[SPIKE, -1])

CASES = {
    "regularised": {
        "task": "optimisation.py:Regularised",
        "train": {
            "optimizer": {"name": "SGD", "lr": 0.05, "momentum": 0.9, "nesterov": True},
            "schedule": {"name": "staircase", "every": "1 epoch", "factor": 0.5, "warmup": 4},
            "weight_decay": 0.01,
            "clip_norm": 1.0,
            "max_micro_batch": 2,
            "moving_average": 0.9,
        },
        "params": {"validation": 101},
    },
    "duel": {
        "task": "optimisation.py:Duel",
        "train": {
            "optimizer": {"name": "adamw", "lr": 0.01, "weight_decay": 0.1},
            "objectives": {
                "head": {"optimizer": {"name": "lamb", "lr": 0.02}},
                "critic": {
                    "optimizer": {"name": "sgd", "lr": 0.3},
                    "schedule": {"name": "cosine", "span": 30},
                    "clip_norm": 0.05,
                    "every": 2,
                },
            },
        },
    },
    "embedded": {"task": "optimisation.py:Embedded", "train": {"optimizer": {"lr": 0.01}}},
    # On 3 ranks only the first accumulates, and so cannot keep its gradient sparse.
    "embedded unevenly": {
        "task": "optimisation.py:Embedded",
        "train": {"optimizer": {"lr": 0.01}, "max_micro_batch": 5},
    },
    "normalised": {
        "task": "optimisation.py:Normalised",
        "train": {"optimizer": {"name": "sgd", "lr": 0.05}, "sync_batch_norm": True},
    },
    "float16": {
        "task": "optimisation.py:Narrow",
        "train": {"optimizer": {"name": "sgd", "lr": 0.5}, "precision": "mixed_float16"},
        "params": {"spike": SPIKE, "spiked_id": SPIKED_ID},
    },
    "bfloat16": {
        "task": "optimisation.py:Narrow",
        "train": {"optimizer": {"name": "sgd", "lr": 0.5}, "precision": "mixed_bfloat16"},
    },
    "compressed": {
        "train": {"optimizer": {"name": "sgd", "lr": 0.05}, "xla": True},
        "allreduce": {"compression": "float16"},
    },
}
OVERLAP = {"in turn": (False, False), "overlapped": (False, True), "in stages": (True, True)}
UNBROKEN = ("bfloat16", "compressed", "embedded unevenly")  # they add no state


@pytest.fixture(scope="module", params=[1, 3], ids=["1 rank", "3 ranks"])
def runs(request, tmp_path_factory):
    series = Series(tmp_path_factory.mktemp("optimisation"), request.param)
    for name, case in CASES.items():
        for length in (STEPS,) if name in UNBROKEN else (BREAK, STEPS):
            settings = case | {
                "train": case["train"] | {"batch_size": BATCH, "length": length},
                "params": {"validation": 0, "test": 0} | case.get("params", {}),
            }
            series.add(name, log={"every": 1}, **settings)
    for name, (xla, overlap) in OVERLAP.items():
        train = {"batch_size": BATCH, "length": 3, "optimizer": {"name": "sgd"}, "xla": xla}
        settings = {"allreduce": {"overlap": overlap}, "params": {"validation": 0, "test": 0}}
        series.add(name, "optimisation.py:Layered", train=train, **settings)
    return series.run()


def column(run, name):
    return [row[name] for row in run.rows("train")]


def test_accumulated_clipped_and_regularised_sgd_equals_the_large_batch(runs):
    weights, sgd, rows = plain.variables(), plain.Sgd(0.9, nesterov=True), []
    average = plain.as_arrays(weights)
    for step, batch in enumerate(plain.training_batches(STEPS, BATCH)):
        with tf.GradientTape() as tape:
            features = plain.hidden(weights, batch["x"])
            base = tf.reduce_mean((plain.head(weights, features) - batch["y"]) ** 2)
            keras_own = 0.02 * tf.reduce_sum(weights[plain.BIAS] ** 2)
            keras_own += 0.003 * tf.reduce_sum(features**2) / BATCH
            squares = [tf.reduce_sum(weights[key] ** 2) for key in (plain.KERNEL, plain.OUT_KERNEL)]
            decay = 0.01 * sum(squares) / 2
            loss = base + keras_own + decay
        gradients, norm = plain.clipped(tape.gradient(loss, weights), 1.0)
        lr = 0.05 * min(1, (step + 1) / 4) * 0.5 ** (step * BATCH // 103)
        sgd.apply(weights, gradients, lr)
        average = {key: 0.9 * average[key] + 0.1 * weights[key].numpy() for key in weights}
        rows.append([float(x) for x in (loss, base, keras_own, decay, norm, lr)])

    run = runs["regularised"]
    assert_close(run.tensors(), plain.as_arrays(weights))
    names = ("loss", "base_loss", "regularization", "weight_decay", "grad_norm", "lr")
    np.testing.assert_allclose([column(run, name) for name in names], np.transpose(rows), atol=1e-5)
    assert min(column(run, "grad_norm")) < 1 < max(column(run, "grad_norm"))
    saved = {f"model/{key[8:]}": value for key, value in run.tensors("average/").items()}
    assert_close(saved, average)
    expected = plain.score_smooth(average, "validation", 101)["loss"]
    assert run.rows("validation")[-1]["loss"] == pytest.approx(expected, abs=1e-5)


def test_each_objective_has_its_own_terms_optimizer_schedule_clipping_and_frequency(runs):
    weights = plain.variables(critic=[0.5, -0.25])
    body, head, critic = plain.Adam(decay=0.1), plain.Adam(trust=True), plain.Sgd()
    judged = []
    for step, batch in enumerate(plain.training_batches(STEPS, BATCH)):
        with tf.GradientTape(persistent=True) as tape:
            own, judge = plain.adversarial_losses(weights, batch)
        gradients, judging = tape.gradient(own, weights), tape.gradient(judge, weights)
        body.apply(weights, {key: gradients[key] for key in (plain.KERNEL, plain.BIAS)}, 0.01)
        head.apply(weights, {k: gradients[k] for k in (plain.OUT_KERNEL, plain.OUT_BIAS)}, 0.02)
        if step % 2 == 0:
            limited, _ = plain.clipped({"model/critic": judging["model/critic"]}, 0.05)
            critic.apply(weights, limited, 0.3 * (1 + math.cos(math.pi * step / 30)) / 2)
        judged.append(float(judge))

    run = runs["duel"]
    assert_close(run.tensors(), plain.as_arrays(weights))
    assert column(run, "judge") == pytest.approx(judged, abs=1e-5)
    assert run.tensors("optimizer/critic/")["optimizer/critic/iteration"] == STEPS // 2
    assert "optimizer/head/model/out/kernel/momentum" in run.tensors("optimizer/head/")


def test_sparse_gradients_and_a_variable_without_one(runs):
    tables = {"large/embeddings": np.zeros((40_000, 8)), "small": np.zeros((3, 8))}
    weights, adam = plain.variables(**tables), plain.Adam()
    for batch in plain.training_batches(STEPS, BATCH):
        with tf.GradientTape() as tape:
            rows = tf.gather(weights["model/large/embeddings"], batch["id"] % 7 * 5000)
            rows += tf.gather(weights["model/small"], batch["id"] % 3)
            loss = tf.reduce_mean(plain.errors(weights, batch | {"x": batch["x"] + rows}) ** 2)
        adam.apply(weights, tape.gradient(loss, weights), 0.01)
    for name in ("embedded", "embedded unevenly"):
        assert_close(runs[name].tensors(), plain.as_arrays(weights) | {"model/unused": np.ones(2)})
    assert "no gradient reaches model/unused" in runs["embedded"].said


def test_synchronised_batch_norm_uses_the_global_batch(runs):
    weights = plain.variables(**{"norm/gamma": np.ones(16), "norm/beta": np.zeros(16)})
    moving_mean, moving_variance = np.zeros(16), np.ones(16)
    for batch in plain.training_batches(STEPS, BATCH):
        with tf.GradientTape() as tape:
            features = plain.hidden(weights, batch["x"])
            mean, variance = tf.nn.moments(features, [0])
            features = (features - mean) / tf.sqrt(variance + 1e-3)
            features = features * weights["model/norm/gamma"] + weights["model/norm/beta"]
            loss = tf.reduce_mean((plain.head(weights, features) - batch["y"]) ** 2)
        plain.Sgd().apply(weights, tape.gradient(loss, weights), 0.05)
        moving_mean = 0.8 * moving_mean + 0.2 * mean.numpy()
        moving_variance = 0.8 * moving_variance + 0.2 * variance.numpy()
    moving = {"model/norm/moving_mean": moving_mean, "model/norm/moving_variance": moving_variance}
    assert_close(runs["normalised"].tensors(), plain.as_arrays(weights) | moving)


def test_all_ranks_skip_the_step_in_which_one_overflows_float16(runs):
    run = runs["float16"]
    assert column(run, "skipped") == [step == SPIKE for step in range(STEPS)]
    assert column(run, "loss_scale") == [2**15] * (SPIKE + 1) + [2**14] * (STEPS - SPIKE - 1)
    expected, _ = plain.train_smooth(STEPS, BATCH, 0.05, optimizer=plain.Sgd(), skip=[SPIKE])
    assert_close(run.tensors(), expected, 1e-3)  # float16 has 11 bits


def test_bfloat16_follows_float32(runs):
    expected, _ = plain.train_smooth(STEPS, BATCH, 0.05, optimizer=plain.Sgd())
    assert_close(runs["bfloat16"].tensors(), expected, 8e-3)  # bfloat16 has 8 bits
    assert "loss_scale" not in runs["bfloat16"].rows("train")[0]


def test_compression_rounds_the_gradients_of_an_xla_step_but_not_its_metrics(runs):
    expected, losses = plain.train_smooth(STEPS, BATCH, 0.05, optimizer=plain.Sgd())
    run = runs["compressed"]
    assert_close(run.tensors(), expected, 3e-4)
    assert np.abs(run.tensors()[plain.KERNEL] - expected[plain.KERNEL]).max() > 2e-6
    assert column(run, "loss")[0] == pytest.approx(losses[0], abs=1e-6)
    assert run.record()["attempts"][0]["xla"]


def test_overlap_changes_no_bit_and_compiled_stages_only_round(runs):
    assert_close(runs["overlapped"].tensors(), runs["in turn"].tensors(), 0)
    assert_close(runs["in stages"].tensors(), runs["in turn"].tensors(), 1e-6)
