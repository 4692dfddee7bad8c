"""A stop costs nothing: a run that is ended in every way still equals an unbroken one.

tests/slurm/test_continuation.py shows the same on three ranks.
"""

import os
import signal
from types import SimpleNamespace

import pytest

from tests.rigs.product import Run, finish, ringleader, start, until, write_config

STEPS, VALIDATION = 90, 45
SLOW = {"PACE": "0.3"}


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


@pytest.fixture(scope="module")
def unbroken(config):
    run = Run(config.parent / "unbroken")
    ringleader("run", config, "-n", 2, "--run-dir", run).expect(0)
    return run


@pytest.fixture(scope="module")
def story(config):
    """What each attempt of the broken run ended with."""
    run, story = Run(config.parent / "broken"), SimpleNamespace()

    def attempt(env, steps=0):
        """Start one, and wait until it has logged this many further steps."""
        first = max(run.steps(), default=0)
        attempts = len(run.record()["attempts"]) if run.steps() else 0
        process = start("run", config, "-n", 2, "--run-dir", run, env=env)
        if steps:
            until(lambda: len(run.record()["attempts"]) > attempts, "the attempt", process)
            until(lambda: run.logged_step() >= first + steps, "training", process)
        return process

    def ended(process, **more):
        result = finish(process)
        until(lambda: not run.processes(), "every process to end")
        return SimpleNamespace(result=result, status=run.status(), saved=run.steps(), **more)

    process = attempt({})
    until(lambda: len(run.rank_records()) == 2, "the guards", process)
    process.send_signal(signal.SIGINT)
    story.at_start = ended(process)

    process = attempt(SLOW, steps=2)
    os.kill(run.rank_records()[1]["pid"], signal.SIGTERM)
    story.one_rank = ended(process, logged=run.logged_step())

    process = attempt(SLOW, steps=2)
    process.terminate()
    story.terminated = ended(process)

    process = attempt(SLOW, steps=2)
    process.kill()
    story.orphaned = ended(process)

    process = attempt({"SCORING_PACE": "5"}, steps=2)
    until(lambda: run.logged_step() == VALIDATION - 1, "the validation", process)
    story.while_running = run.status()
    story.second_job = ringleader("run", config, "-n", 1, "--run-dir", run)
    story.stop_command = ringleader("stop", run)
    story.in_validation = ended(process)
    story.in_validation.validations = run.rows("validation")

    process = attempt(SLOW, steps=3)
    os.kill(run.rank_records()[1]["pid"], signal.SIGSTOP)  # so that no save can succeed
    process.send_signal(signal.SIGINT)
    until(lambda: "Ctrl-C again" in process.stdout.readline(), "the hint", process)
    process.send_signal(signal.SIGINT)
    story.forced = ended(process)

    process = start("resume", run, env={"PACE": "0.1"})
    until(lambda: run.logged_step() >= 64, "a further checkpoint", process)
    os.kill(run.rank_records()[0]["guard_pid"], signal.SIGKILL)
    story.last = ended(process)
    story.run = run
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


def test_the_broken_run_ends_bit_for_bit_like_the_unbroken_one(story, unbroken):
    assert story.last.status["weights_sha256"] == unbroken.status()["weights_sha256"]
    broken, whole = story.run.tensors(""), unbroken.tensors("")
    assert {key: value.tobytes() for key, value in broken.items()} == {
        key: value.tobytes() for key, value in whole.items()
    }
    assert story.run.steps() == unbroken.steps()


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_tables_and_tensorboard_show_each_step_once(story, unbroken, split):
    rows = unbroken.rows(split, without=["elapsed"])
    assert story.run.rows(split, without=["elapsed"]) == rows
    events = story.run.events(split).Scalars("loss")
    assert [event.step for event in events] == [row["step"] for row in rows]


def test_no_temporary_file_is_left(story):
    assert not list(story.run.path.rglob("*.partial"))
