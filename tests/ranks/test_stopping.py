"""A stop costs nothing: a run that is ended in every way still equals an unbroken one.

test_tracking.py resumes three ranks, whose sums depend on the order of the additions.
"""

import os
import signal
from types import SimpleNamespace

import pytest

from tests.rigs.product import Run, finish, ringleader, start, until, write_config

STEPS, VALIDATION = 90, 45
SLOW = {"PACE": "0.3"}
SPLITS = ("train", "validation", "test")


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return write_config(
        tmp_path_factory.mktemp("stopping"),
        "tasks.py:Noisy",
        params={"train": 1003, "validation": 403},
        train={
            "batch_size": 16,
            "length": STEPS,
            "optimizer": {"lr": 0.01},
            "schedule": {"name": "cosine", "span": STEPS, "warmup": 5},
        },
        log={"every": 2},
        validate={"every": VALIDATION},
        checkpoint={"every": 20},
    )


class Story:
    """A run in many attempts, and its twin in one. Tests keep each attempt's ending on it."""

    def __init__(self, config, name, env):
        self.config, self.env = config, env
        self.run, self.unbroken = (Run(config.parent / name / x) for x in ("broken", "unbroken"))
        ringleader("run", config, "-n", 2, "--run-dir", self.unbroken, env=env).expect(0)

    def attempt(self, env, steps=0):
        """Start one, and wait until it has logged this many further steps."""
        run, attempts = self.run, self._attempts()
        first = max(run.steps(), default=0)
        process = start("run", self.config, "-n", 2, "--run-dir", run, env=self.env | env)
        if steps:
            until(lambda: self._attempts() > attempts, "the attempt", process)
            until(lambda: run.logged_step() >= first + steps, "training", process)
        return process

    def ended(self, process):
        result, run = finish(process), self.run
        until(lambda: not run.processes(), "every process to end")
        return SimpleNamespace(result=result, status=run.status(), saved=run.steps())

    def signal_one_rank(self):
        process = self.attempt(SLOW, steps=2)
        os.kill(self.run.rank_records()[1]["pid"], signal.SIGTERM)
        logged = self.run.logged_step()
        self.one_rank = self.ended(process)
        self.one_rank.logged = logged

    def resume_and_lose_a_rank(self, at):
        process = start("resume", self.run, env=self.env | {"PACE": "0.1"})
        until(lambda: self.run.logged_step() >= at, "a further checkpoint", process)
        os.kill(self.run.rank_records()[0]["guard_pid"], signal.SIGKILL)
        self.last = self.ended(process)

    def _attempts(self):
        return len(self.run.record()["attempts"]) if (self.run.path / "run.json").exists() else 0


@pytest.fixture(scope="module")
def story(config, numpy_ranks):
    story = Story(config, "long", numpy_ranks)
    run, attempt, ended = story.run, story.attempt, story.ended

    process = attempt({"AWAIT_STOP": "1"})
    until(lambda: len(run.rank_records()) == 2, "the guards", process)
    process.send_signal(signal.SIGINT)
    story.at_start = ended(process)

    story.signal_one_rank()

    process = attempt(SLOW, steps=2)
    process.terminate()
    story.terminated = ended(process)

    process = attempt(SLOW, steps=2)
    process.kill()
    story.orphaned = ended(process)

    process = attempt({"SCORING_PACE": "2"}, steps=2)
    until(lambda: run.logged_step() == VALIDATION - 1, "the validation", process)
    story.while_running = run.status()
    story.second_job = ringleader("run", config, "-n", 1, "--run-dir", run, env=story.env)
    story.stop_command = ringleader("stop", run)
    story.in_validation = ended(process)
    story.in_validation.validations = run.rows("validation")

    process = attempt(SLOW, steps=3)
    os.kill(run.rank_records()[1]["pid"], signal.SIGSTOP)  # so that no save can succeed
    process.send_signal(signal.SIGINT)
    until(lambda: "Ctrl-C again" in process.stdout.readline(), "the hint", process)
    process.send_signal(signal.SIGINT)
    story.forced = ended(process)

    story.resume_and_lose_a_rank(at=64)
    return story


@pytest.fixture(scope="module")
def real_story(config):
    """A shorter one under TensorFlow, with dropout, batch norm and TensorBoard to get right."""
    story = Story(config, "real", {})
    story.signal_one_rank()
    story.resume_and_lose_a_rank(at=24)
    return story


def assert_stopped(ending, code, reason):
    if code is not None:
        ending.result.expect(code)
    assert (ending.status["state"], ending.status["failure"]) == ("stopped", None)
    assert reason in ending.status["stop_reason"]


def test_ctrl_c_during_start_up_stops_before_the_first_step(story):
    assert_stopped(story.at_start, 130, "Ctrl-C")
    assert story.at_start.saved == [0]


def test_a_signal_to_one_rank_has_all_save_within_two_steps(story):
    assert_stopped(story.one_rank, 75, "SIGTERM to rank 1")
    # The log may be a step behind the one that was running when the signal came.
    assert 0 < story.one_rank.saved[-1] - story.one_rank.logged <= 2 + 2


def test_sigterm_to_the_launcher_saves(story):
    assert_stopped(story.terminated, 130, "SIGTERM to the launcher")
    assert story.terminated.saved[-1] > story.one_rank.saved[-1]
    assert "ringleader resume" in story.terminated.result.stdout


def test_ranks_save_and_end_when_the_launcher_is_killed(story):
    assert_stopped(story.orphaned, None, "the launcher died")
    assert story.orphaned.saved[-1] > story.terminated.saved[-1]


def test_the_stop_command_interrupts_a_validation(story):
    assert_stopped(story.in_validation, 130, "ringleader stop")
    assert story.in_validation.saved[-1] == VALIDATION
    assert not story.in_validation.validations
    assert f"stopped at step {VALIDATION}" in story.stop_command.expect(0).stdout


def test_a_second_job_cannot_take_a_running_run(story):
    assert story.while_running["state"] == "running"
    assert "in use" in story.second_job.expect(2).stderr


def test_a_second_ctrl_c_ends_without_a_save(story):
    assert_stopped(story.forced, 130, "without a save")
    assert story.forced.saved[-1] == VALIDATION


def test_a_lost_rank_is_named_and_the_job_restarts_by_itself(story):
    result = story.last.result.expect(0)
    assert "failed (lost): rank 0" in result.stderr
    assert "restart 1 of at most 2" in result.stderr
    assert (story.last.status["state"], story.last.status["attempts"]) == ("finished", 8)


def assert_as_unbroken(story):
    run, unbroken = story.run, story.unbroken
    assert story.last.status["weights_sha256"] == unbroken.status()["weights_sha256"]
    assert {key: value.tobytes() for key, value in run.tensors("").items()} == {
        key: value.tobytes() for key, value in unbroken.tensors("").items()
    }
    assert run.steps() == unbroken.steps()
    for split in SPLITS:
        assert (
            run.rows(split, without=["elapsed"]) == unbroken.rows(split, without=["elapsed"]) != []
        )
    assert not list(run.path.rglob("*.partial"))


def test_the_broken_run_ends_with_the_bits_and_tables_of_the_unbroken_one(story):
    assert_as_unbroken(story)


def test_under_tensorflow_a_stop_and_a_lost_rank_change_no_bit(real_story):
    assert_stopped(real_story.one_rank, 75, "SIGTERM to rank 1")
    assert "failed (lost): rank 0" in real_story.last.result.expect(0).stderr
    assert real_story.last.status["attempts"] == 3
    assert_as_unbroken(real_story)


@pytest.mark.parametrize("split", SPLITS)
def test_tensorboard_shows_each_step_once(real_story, split):
    events, rows = real_story.run.events(split).Scalars("loss"), real_story.unbroken.rows(split)
    assert [event.step for event in events] == [row["step"] for row in rows]
