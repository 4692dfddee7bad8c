"""Runs that get past bad examples, NaN and I/O errors: at any rank count, and across a resume."""

import csv
import json
import os

import numpy as np
import pytest
from PIL import Image

from tests.fixtures import problem
from tests.rigs import reference as plain
from tests.rigs.product import Run, assert_close, ringleader, write_config
from tests.rigs.series import Series

COUNT, BATCH, STEPS, LR = 103, 10, 25, 0.01
STREAM = plain.batches(COUNT, BATCH, STEPS)
# Two share a batch, and the last is in the batch that spans two epochs.
BAD = [int(STREAM[place]) for place in ((0, 0), (4, 1), (4, 8), (10, 1))]
BAD_IN_VALIDATION = [0, 50, 100]
NAN, HUGE = int(STREAM[2, 9]), int(STREAM[6, 4])


def settings(length=STEPS, train=None, **tolerate):
    optimizer = {"name": "adam", "lr": LR}
    return {
        "train": {"batch_size": BATCH, "length": length, "optimizer": optimizer, **(train or {})},
        "validate": {"every": 5},
        "test": {"splits": []},
        "tolerate": tolerate,
    }


def spoilt(train, validation=None):
    return {"SPOILT": json.dumps({"train": train, "validation": validation or {}})}


def listed(run):
    with (run.path / "tolerated.csv").open() as file:
        return [(int(x["step"]), x["split"], x["example"]) for x in csv.DictReader(file)]


def steps_with(*items):
    return [(step + 1, item) for step, row in enumerate(STREAM) for item in row if item in items]


@pytest.fixture(scope="module", params=[1, 3])
def runs(request, tmp_path_factory):
    series = Series(tmp_path_factory.mktemp("tolerating"), request.param)
    smooth, noisy = "spoilt.py:SpoiltSmooth", "spoilt.py:SpoiltNoisy"
    bad = spoilt(dict.fromkeys(BAD, "bad"), dict.fromkeys(BAD_IN_VALIDATION, "bad"))
    series.add("bad", smooth, bad, **settings(bad_examples=7))
    series.add("bad-resumed", smooth, bad, **settings(10, bad_examples=6))
    series.add("bad-resumed", smooth, bad, **settings(bad_examples=7))
    flaky = dict.fromkeys(BAD, "flaky")
    series.add("flaky", smooth, spoilt(flaky, flaky), **settings())
    nan = spoilt({NAN: "nan", HUGE: 1e25})
    series.add("nan", smooth, nan, **settings(non_finite_steps=9))
    for name, length in (("noisy", STEPS), ("noisy-resumed", 7), ("noisy-resumed", STEPS)):
        synchronised = settings(length, {"sync_batch_norm": True}, non_finite_steps=9)
        series.add(name, noisy, nan, **synchronised)
    return series.run()


def test_bad_examples_give_their_places_to_the_documented_stand_ins(runs):
    import tensorflow as tf

    weights, optimizer, data = plain.variables(), plain.Adam(), problem.examples("train", COUNT)
    for rows in plain.with_stand_ins(COUNT, BATCH, STEPS, BAD):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(plain.errors(weights, {x: data[x][rows] for x in "xy"}) ** 2)
        optimizer.apply(weights, tape.gradient(loss, weights), LR)
    assert_close(runs["bad"].tensors(), plain.as_arrays(weights))

    good = np.delete(np.arange(101), BAD_IN_VALIDATION)
    errors = plain.errors(weights, problem.examples("validation", 101)).numpy()[good]
    row = runs["bad"].rows("validation")[-1]
    assert (row["loss"], row["mean_id"]) == pytest.approx((np.mean(errors**2), good.mean()), 1e-4)


def test_each_is_listed_once_with_the_step_that_first_met_it(runs):
    expected = [(steps_with(item)[0][0], "train", f"item {item}") for item in BAD]
    expected += [(5, "validation", f"item {item}") for item in BAD_IN_VALIDATION]
    assert listed(runs["bad"]) == listed(runs["bad-resumed"]) == sorted(expected)
    assert runs["bad"].said.count("passing over") == 7
    assert runs["bad-resumed"].said.count("passing over") == 1
    assert_close(runs["bad-resumed"].tensors(), runs["bad"].tensors(), 0)


def test_io_errors_that_pass_leave_no_trace(runs):
    assert_close(runs["flaky"].tensors(), plain.train_smooth(STEPS, BATCH, LR)[0])
    assert runs["flaky"].rows("validation")[-1]["mean_id"] == 50
    assert not (runs["flaky"].path / "tolerated.csv").exists()


def test_steps_that_are_not_finite_are_skipped_and_their_examples_named(runs):
    met = steps_with(NAN, HUGE)
    expected, _ = plain.train_smooth(STEPS, BATCH, LR, skip={step - 1 for step, _ in met})
    assert_close(runs["nan"].tensors(), expected)
    for name in ("nan", "noisy", "noisy-resumed"):
        assert listed(runs[name]) == sorted((step, "train", f"item {item}") for step, item in met)
    assert_close(runs["noisy-resumed"].tensors(), runs["noisy"].tensors(), 0)
    assert all(np.isfinite(x).all() for x in runs["noisy"].tensors().values())


def test_a_resume_with_a_raised_allowance_gets_past_truncated_jpegs(tmp_path):
    (images := tmp_path / "data" / "train").mkdir(parents=True)
    for number in range(COUNT):
        noise = np.random.default_rng(number).integers(256, size=(32, 32, 3), dtype=np.uint8)
        Image.fromarray(noise).save(images / f"{number:03}.jpg")
    names = [f"{STREAM[place]:03}.jpg" for place in ((2, 0), (5, 9))]
    for name in names:
        os.truncate(images / name, 900)
    given = settings() | {"paths": {"data": str(images.parent)}, "validate": {"every": None}}
    config = write_config(tmp_path, "spoilt.py:Photographs", **given)
    broken, whole = Run(tmp_path / "broken"), Run(tmp_path / "whole")

    ringleader("run", config, "-n", 2, "--run-dir", broken).expect(1)
    for allowance, (name, rank, step) in enumerate(zip(names, (0, 1), (2, 5), strict=True)):
        failure = broken.status()["failure"]
        assert (failure["kind"], failure["rank"], failure["step"]) == ("data", rank, step)
        assert name in failure["cause"] and f"bad_examples (now {allowance})" in failure["cause"]
        assert broken.steps()[-1] == step
        ringleader("resume", broken, f"tolerate.bad_examples={allowance + 1}").expect(1 - allowance)
    ringleader("run", config, "tolerate.bad_examples=2", "-n", 2, "--run-dir", whole).expect(0)
    assert_close(broken.tensors(), whole.tensors(), 0)
    assert listed(broken) == [
        (3, "train", str(images / names[0])),
        (6, "train", str(images / names[1])),
    ]


def test_a_resume_with_a_raised_allowance_gets_past_a_nan(tmp_path):
    config = write_config(tmp_path, "spoilt.py:SpoiltNoisy", **settings(9, non_finite_steps=1))
    broken, whole = Run(tmp_path / "broken"), Run(tmp_path / "whole")
    env, more = spoilt({NAN: "nan", HUGE: 1e25}), "tolerate.non_finite_steps=2"
    ringleader("run", config, "-n", 2, "--run-dir", broken, env=env).expect(1)
    failure = broken.status()["failure"]
    assert (failure["kind"], failure["step"], broken.steps()[-1]) == ("non_finite", 7, 6)
    assert f"item {HUGE}; " in failure["cause"] and "non_finite_steps (now 1)" in failure["cause"]
    ringleader("resume", broken, more, env=env).expect(0)
    ringleader("run", config, more, "-n", 2, "--run-dir", whole, env=env).expect(0)
    assert_close(broken.tensors(), whole.tensors(), 0)
    assert listed(broken) == listed(whole)
