"""`ringleader evaluate` beside a run that is training, and after it."""

import shutil
import signal
from types import SimpleNamespace

import numpy as np
import pytest

from tests.rigs.product import Run, finish, ringleader, start, until, write_config
from tests.rigs.served import forward, read_csv, write_split


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A run of 8 steps on one rank. While it is held at step 4, two evaluations watch it."""
    root = tmp_path_factory.mktemp("evaluate")
    write_split(root / "train", "train", 40)
    held_out = write_split(root / "data", "validation", 29)
    config = write_config(
        root,
        "serving.py:Served",
        paths={"train": "train", "data": "data"},
        train={"batch_size": 8, "length": 8, "moving_average": 0.5, "optimizer": {"lr": 0.05}},
        validate={"every": 2},
        checkpoint={"every": 2, "keep_last": 9},
    )
    run, gate = Run(root / "a run"), root / "gate"
    training = start("run", config, "--run-dir", run, cwd=root, env={"GATE": str(gate)})
    try:
        until(run.steps, "the first checkpoint", training)
        shutil.rmtree(root / "train")
        watcher = start("evaluate", run, "--watch", "--per-example", "-n", 2)
        other = start("evaluate", run, "--watch", "--name", "other")
        for name, process in (("validation", watcher), ("other", other)):
            until((run.path / "evaluations" / name / "scores.csv").exists, "a score", process)
        refused = ringleader("evaluate", run, "--reset")
        other.send_signal(signal.SIGINT)
        interrupted, state = finish(other), run.status()["state"]
    finally:
        gate.touch()
        finish(training).expect(0)
    finish(watcher).expect(0)
    folder = run.path / "evaluations" / "validation"
    return SimpleNamespace(
        run=run, folder=folder, held_out=held_out, refused=refused, other=(interrupted, state)
    )


def test_every_checkpoint_gets_the_score_that_the_trainer_gave_it(watched):
    scores = read_csv(watched.folder / "scores.csv")
    assert [row["step"] for row in scores] == ["2", "4", "6", "8"]
    for ours, theirs in zip(scores, watched.run.rows("validation"), strict=True):
        for name in ("loss", "positive"):
            assert float(ours[name]) == pytest.approx(theirs[name], rel=1e-5)
    status = watched.run.status()
    assert (status["state"], status["attempts"], status["world_size"]) == ("finished", 1, 1)
    assert not watched.run.processes()


def test_each_example_has_its_row_with_the_averaged_weights_error(watched):
    rows, data = read_csv(watched.folder / "examples/step-000000008.csv"), watched.held_out
    error = forward(watched.run.tensors(prefix=""), data["x"]) - data["y"]
    assert [int(row["index"]) for row in rows] == list(range(29))
    np.testing.assert_allclose([float(row["loss"]) for row in rows], error**2, atol=1e-4)
    assert [row["positive"] != "" for row in rows] == list(data["y"] > 0)


def test_ctrl_c_ends_the_evaluation_and_not_the_run(watched):
    interrupted, state = watched.other
    assert "Traceback" not in interrupted.expect(130).output
    assert state == "running"


def test_a_ledger_has_one_writer(watched):
    assert "another job is working in" in watched.refused.expect(2).stderr
    assert not (watched.folder / "set-aside").exists()


def test_no_rank_is_started_for_what_has_been_scored(watched):
    jobs = sorted((watched.folder / "jobs").iterdir())
    said = ringleader("evaluate", watched.run, "--every", 3).expect(0).stdout
    assert [line.split(":")[0] for line in said.splitlines()[:2]] == ["step 6", "step 8"]
    assert sorted((watched.folder / "jobs").iterdir()) == jobs
