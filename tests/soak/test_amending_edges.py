"""The reference on one rank, and amendments whose jobs stop, fail or go back."""

import pytest

from tests.ranks import test_amending, test_resume_amend
from tests.ranks.test_resume_amend import AMEND, LISTED, by_hand
from tests.rigs.product import Run, assert_close, finish, ringleader, start, until

runs, original, run = test_amending.runs, test_resume_amend.original, test_resume_amend.run


@pytest.fixture(scope="module")
def ranks():
    return 1


def test_one_rank_gives_the_reference_and_the_same_after_a_fall_back(runs):
    test_amending.test_every_kind_of_amendment_gives_the_references_weights_rates_and_examples(runs)
    test_amending.test_the_first_config_goes_through_both_amendments_again_after_a_fall_back(runs)


def files(run):
    kept = [run.path / "run.json", run.path / "config.yaml", *run.path.glob("checkpoints/*/*")]
    return {path: path.read_bytes() for path in [*kept, *run.path.glob("metrics/*")]}


def test_a_stop_before_the_first_step_keeps_the_amendment(run):
    more = ("train.length=20", "--amend", "train.optimizer.lr=0.02")
    job = start("resume", run, *more, env={"AWAIT_STOP": "1"})
    until(lambda: run.status()["state"] == "running", "it runs", job)
    ringleader("stop", run).expect(0)
    finish(job).expect(130)
    ringleader("resume", run).expect(0)
    assert_close(run.tensors(), by_hand((8, 16, 0.01), (8, 5, 0.001), (4, 5, 0.02)))


def test_going_back_gives_up_the_later_amendments(run):
    said = ringleader("resume", run, "--from", 8).expect(0).stdout
    assert "set aside with them is the amendment at step 8" in said
    assert run.status()["amendments"] == []
    assert_close(run.tensors(), by_hand((16, 16, 0.01)))


def test_a_job_that_takes_no_step_amends_nothing(run):
    before = files(run)
    ringleader("resume", run, "--from", 4, "--amend", "train.clip_norm=1", "--dry-run").expect(0)
    ringleader("resume", run, "--from", 4, "--amend", "train.batch_size=1").expect(2)
    stderr = (
        ringleader("resume", run, "train.length=20", "train.optimizer.lr=0.01").expect(2).stderr
    )
    assert "was 0.001, now 0.01" in stderr
    ringleader("resume", run, "--from", 4, *AMEND, env={"WIDTH": "no number"}).expect(1)
    assert files(run) == before

    ringleader("resume", run, "--from", 8, *AMEND, "train.length=10").expect(0)
    more = ("train.length=12", "--amend", "train.optimizer.lr=0.5")
    ringleader("resume", run, *more, env={"FAULT": "raise 0,1"}).expect(1)
    status = run.status()
    assert status["amendments"] == [LISTED]
    assert "not amended with train.optimizer.lr=0.5" in status["warnings"][0]


def test_an_amendment_begins_at_a_step_that_another_rank_has_rescued(run):
    ringleader("resume", run, "--from", 4, env={"FAULT": "SIGSEGV 0"}).expect(1)
    assert (run.steps()[-1], run.status()["step"]) == (8, 10)
    assert "--amend-at=10" in ringleader("resume", run, *AMEND, "--dry-run").expect(0).stdout
    ringleader("resume", run, *AMEND).expect(0)
    assert_close(run.tensors(), by_hand((10, 16, 0.01), (6, 5, 0.001)))


def test_a_sweep_typed_again_goes_on_with_an_amended_point(original, tmp_path, numpy_ranks):
    sweep = ("sweep", original[0], "train.optimizer.lr=0.01,0.02", "--run-dir", tmp_path)
    ringleader(*sweep, "train.length=8", env=numpy_ranks).expect(0)
    runs = [Run(path.parent) for path in tmp_path.rglob("run.json")]
    (run,) = (x for x in runs if x.record()["mathematics"]["train.optimizer.lr"] == 0.01)
    ringleader("resume", run, "train.length=10", *AMEND, env=numpy_ranks).expect(0)
    ringleader(*sweep, env=numpy_ranks).expect(0)
    assert_close(run.tensors(), by_hand((8, 16, 0.01), (8, 5, 0.001)))
