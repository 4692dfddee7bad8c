"""After a failure the last completed step is saved, and the run ends as an unbroken one does."""

import json
import shutil

import psutil
import pytest

from tests.rigs.product import NUMPY_RANKS, Run, finish, ringleader, start, until, write_config

FAULT_STEP = 10
SETTINGS = {
    "train": {"batch_size": 18, "length": 30},
    "log": {"every": 4},
    "validate": {"every": 7},
    "watchdog": {"timeout": "4 s"},
    "resources": {"max_restarts": 0},
}


def result_of(run):
    tables = [run.rows(split, ["elapsed"]) for split in ("train", "validation", "test")]
    best = run.record()["best"]["step"]
    return run.manifest()["weights_sha256"], tables, best in run.steps()


class Trainings:
    def __init__(self, folder, env):
        self.config, self.env = write_config(folder, "faults.py:Faulty", **SETTINGS), env
        self._folder, self._unbroken = folder, {}

    def start(self, run, *more, ranks=3, **env):
        return start("run", self.config, "-n", ranks, "--run-dir", run, *more, env=self.env | env)

    def fail(self, run, fault, *more, ranks=3):
        result = finish(self.start(run, *more, ranks=ranks, FAULT=fault)).expect(1)
        until(lambda: not run.processes(), "every process to end")
        return result

    def assert_ends_unbroken(self, run, first_step, ranks=3):
        if ranks not in self._unbroken:
            unbroken = Run(self._folder / f"unbroken-{ranks}")
            finish(self.start(unbroken, ranks=ranks)).expect(0)
            self._unbroken[ranks] = result_of(unbroken)
        result = finish(self.start(run, ranks=ranks)).expect(0)
        assert run.record()["attempts"][-1]["first_step"] == first_step
        assert result_of(run) == self._unbroken[ranks]
        assert not list((run.path / "failures").glob("*.rescue"))
        return result


@pytest.fixture(scope="module")
def trainings(tmp_path_factory):
    """These faults are the NumPy rank's own, so --real-ranks leaves the tests out."""
    return Trainings(tmp_path_factory.mktemp("rescue"), NUMPY_RANKS)


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path / "run")


@pytest.fixture(scope="module")
def without_rank_0(trainings, tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("without-rank-0") / "run")
    run.said = trainings.fail(run, "SIGKILL 0").stderr
    return run


@pytest.fixture
def rescued(without_rank_0, run):
    """A copy of that run, and the folder of the state that waits in it."""
    shutil.copytree(without_rank_0.path, run.path)
    (state,) = run.path.glob("failures/*.rescue/checkpoints/step-*")
    return state


@pytest.mark.parametrize(
    ("fault", "ranks", "step"),
    [("SIGKILL 1", 3, 10), ("raise 0", 1, 10), ("scoring 2", 3, 14), ("guard 1", 3, 10)],
)
def test_rank_0_saves_the_last_completed_step(trainings, run, fault, ranks, step):
    result = trainings.fail(run, fault, ranks=ranks)
    assert run.steps()[-1] == step
    assert f"step {step}, the last completed one, is saved" in result.stderr
    trainings.assert_ends_unbroken(run, step, ranks)


def test_without_rank_0_another_rank_leaves_the_step_for_the_next_rank_0(
    trainings, without_rank_0, rescued, run
):
    assert f"step {FAULT_STEP}, the last completed one, is saved" in without_rank_0.said
    assert (run.steps(), rescued.name) == ([7], "step-000000010")
    assert run.status()["step"] == FAULT_STEP
    result = trainings.assert_ends_unbroken(run, FAULT_STEP)
    assert f"emergency checkpoint of step {FAULT_STEP}" in result.stdout
    assert run.status()["steps_redone"] == 0


def test_rows_that_rank_0_did_not_write_come_with_the_rescue(trainings, rescued, run):
    table = run.path / "metrics" / "train.csv"
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:-1]))
    (run.path / "metrics" / "validation.csv").unlink()
    trainings.assert_ends_unbroken(run, FAULT_STEP)


def test_a_damaged_rescue_is_set_aside_for_the_last_checkpoint(trainings, rescued, run):
    tensors = rescued / "state.safetensors"
    tensors.write_bytes(tensors.read_bytes()[:-1] + b"?")
    result = trainings.assert_ends_unbroken(run, 7)
    assert "this emergency checkpoint is not used" in result.stdout
    assert list(run.path.glob("set-aside/*-rescue/*/checkpoints/step-000000010"))
    assert run.status()["steps_redone"] == 3


def test_going_back_on_purpose_sets_a_rescue_aside(trainings, rescued, run):
    ringleader("resume", run, "--from", 7, env=trainings.env).expect(0)
    assert run.record()["attempts"][-1]["first_step"] == 7
    assert list(run.path.glob("set-aside/*/step-000000010"))


def test_a_stale_precaution_does_not_undo_going_back(trainings, without_rank_0, rescued, run):
    finish(trainings.start(run, "checkpoint.keep_last=9")).expect(0)
    shutil.copytree(without_rank_0.path / "failures", run.path / "failures", dirs_exist_ok=True)
    ringleader("resume", run, "--from", 7, env=trainings.env).expect(0)
    assert run.record()["attempts"][-1]["first_step"] == 7


def test_a_rank_leaves_nothing_in_a_folder_that_another_job_has_taken(trainings, run):
    process = trainings.start(run, FAULT="SIGSTOP 0", ranks=2)
    until(lambda: run.logged_step() >= 8, "training", process)
    until(lambda: psutil.Process(run.rank_records()[0]["pid"]).status() == "stopped", "the fault")
    lease = run.path / "lease"
    lease.write_text(json.dumps(json.loads(lease.read_text()) | {"launch": "another.1"}))
    assert "the last completed step was not saved" in finish(process).expect(1).stderr
    assert not list(run.path.glob("failures/*.rescue"))


def test_any_rank_saves_when_the_first_and_the_last_are_gone(trainings, run):
    trainings.fail(run, "SIGKILL 0,2")
    trainings.assert_ends_unbroken(run, FAULT_STEP)


def test_the_best_checkpoint_that_rank_0_died_writing_is_rescued_too(trainings, run):
    finish(trainings.start(run, "validate.every=20", FAULT="writing 0", PACE="0.1")).expect(1)
    states = sorted(run.path.glob("failures/*.rescue/checkpoints/step-*"))
    first, last = (int(state.name.removeprefix("step-")) for state in states)
    assert (run.steps(), first) == ([], 20)
    assert last > 20
    finish(trainings.start(run, "validate.every=20")).expect(0)
    unbroken = Run(run.path.with_name("unbroken"))
    finish(trainings.start(unbroken, "validate.every=20")).expect(0)
    assert run.manifest(0)["weights_sha256"] == unbroken.manifest(0)["weights_sha256"]
    assert result_of(run) == result_of(unbroken)


def test_half_an_update_is_never_saved_and_the_verdict_says_so(trainings, run):
    result = trainings.fail(run, "update 0", ranks=1)
    assert "not saved (its update was left half made)" in result.stderr
    assert "goes back to its last checkpoint" in run.status()["failure"]["rescue"]
    trainings.assert_ends_unbroken(run, 7, ranks=1)


def test_ranks_that_wait_unusually_long_save_before_anything_has_failed(trainings, run):
    process = trainings.start(run, FAULT="stuck 1")
    until(lambda: FAULT_STEP in run.steps(), "a checkpoint", process)
    assert not list((run.path / "failures").glob("*.json"))
    finish(process).expect(1)
    trainings.assert_ends_unbroken(run, FAULT_STEP)


def test_it_can_be_switched_off(trainings, run):
    trainings.fail(run, "raise 0", "checkpoint.rescue=false", ranks=1)
    assert run.steps() == [7]
