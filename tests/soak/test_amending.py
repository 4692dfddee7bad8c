"""Amendments with each kind of data, with noise and a plateau, and from the command line."""

import numpy as np
import pytest

from tests.rigs.product import Run, assert_close, finish, ringleader, start, until, write_config
from tests.rigs.release import RELEASES, unpack
from tests.rigs.series import Series, cut_checkpoints

KINDS = ("mixed", "expanded", "padded", "stream")


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    series = Series(tmp_path_factory.mktemp("drawn"), 3)
    for kind in KINDS:
        usual = {"task": "drawn.py:Drawn", "params": {"kind": kind}, "log": {"every": 1}}
        series.add(f"{kind}-plain", train={"batch_size": 3, "length": 22}, **usual)
        series.add(kind, train={"batch_size": 6, "length": 5}, **usual)
        for length in (7, 9):  # as a requeue brings the amendment again
            series.add(kind, train={"batch_size": 9, "length": length}, **usual)
            series.amend(5)
    still = {"task": "coupled.py:InfoNce", "validate": {"every": 1}}
    series.add("contrast", train={"batch_size": 6, "length": 1, "optimizer": {"lr": 0}}, **still)
    series.add("contrast", train={"batch_size": 30, "length": 2, "optimizer": {"lr": 0}}, **still)
    series.amend(1)
    return series.run()


def test_a_contrastive_score_still_compares_with_the_earlier_ones(drawn):
    before, after = drawn["contrast"].rows("validation")
    assert (after["examples"], after["loss"]) == (36, before["loss"])


@pytest.mark.parametrize("kind", KINDS)
def test_no_example_is_skipped_or_repeated(drawn, kind):
    threes = [3 * row["mean_id"] for row in drawn[f"{kind}-plain"].rows("train")]
    expected = np.add.reduceat(threes, [0, 2, 4, 6, 8, 10, 13, 16, 19])
    found = np.array([row["mean_id"] for row in drawn[kind].rows("train")]) * ([6] * 5 + [9] * 4)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_noisy_run_amended_in_mid_validation_is_the_same_after_a_fall_back(tmp_path):
    train = {"batch_size": 16, "length": 60, "optimizer": {"lr": 0.05}}
    every = {"log": {"every": 3}, "validate": {"every": 5}, "checkpoint": {"keep_every": 2}}
    config, run = (
        write_config(tmp_path, "tasks.py:Noisy", train=train, **every),
        Run(tmp_path / "r"),
    )
    command = ("run", config, "-n", 2, "--run-dir", run)
    job = start(*command, env={"SCORING_PACE": "5"})
    until(lambda: run.logged_step() >= 3, "a row", job)
    ringleader("stop", run).expect(0)
    finish(job).expect(130)
    assert (run.steps()[-1], run.manifest()["values"]["due"]) == (5, ["validate"])

    plateau = "train.schedule={name: plateau, factor: 0.5, patience: 1}"
    ringleader("resume", run, "--amend", plateau, "--amend", "train.batch_size=10").expect(0)
    tensors, rows = run.tensors(""), [run.rows(x, ["elapsed"]) for x in ("train", "validation")]
    assert len({row["lr"] for row in rows[0]}) > 1

    cut_checkpoints(run, after=2)
    ringleader(*command).expect(0)
    assert_close(run.tensors(""), tensors, 0)
    assert [run.rows(x, ["elapsed"]) for x in ("train", "validation")] == rows
    assert run.status()["goodput"] > 0


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_run_that_a_release_queued_is_amended_with_its_frozen_code(release, tmp_path):
    run = Run(unpack(release, tmp_path) / "runs" / "queued")
    for record in run.path.glob("jobs/*.job.json"):  # there is no Slurm to ask
        record.with_name(record.name.replace("job.json", "end")).touch()
    ringleader("resume", run, "-n", 1, "train.length=2").expect(0)
    ringleader("resume", run, "train.length=5", "--amend", "train.optimizer.lr=0.25").expect(0)
    # Each step takes away twice the rate of the distance to 3.
    assert run.tensors()["model/slope"] == pytest.approx(3 - 3 * 0.8**2 * 0.5**3)
