"""The account of time with TensorFlow: known sleeps, and the test's own stopwatch for the whole."""

import sys
import time

import pytest

from tests.rigs.product import FIXTURES, Run, finish, start, until, write_config

STEP, INPUT, SCORING = 0.2, 0.5, 1.0  # as in sleepy.py


def timed_run(folder, *arguments):
    run, began = Run(folder / "run"), time.monotonic()
    process = start("run", "-n", 2, "--run-dir", run, *arguments, cwd=folder)
    until(run.steps, "a checkpoint", process)
    live = run.status()
    finish(process).expect(0)
    wall, status = time.monotonic() - began, run.status()
    print(wall, sum(status["seconds"].values()), status["seconds"], live["seconds"])
    assert (live["state"], live["steps_redone"]) == ("running", 0)
    assert 0 < live["seconds"]["training"] < status["seconds"]["training"]
    assert sum(status["seconds"].values()) == pytest.approx(wall, rel=0.01)
    return status


def test_a_task_that_is_killed_on_every_rank(tmp_path):
    config = write_config(
        tmp_path,
        "sleepy.py:Sleepy",
        params={"validation": 2, "test": 0},
        train={"batch_size": 2, "length": 100},
        validate={"every": 20},
        checkpoint={"every": 20},
    )
    status = timed_run(tmp_path, config)
    seconds = status["seconds"]
    assert (status["attempts"], status["steps_redone"]) == (2, 10)
    assert seconds["training"] >= 98 * STEP and seconds["scoring"] >= 5 * SCORING
    assert seconds["input"] >= 98 * (INPUT - STEP) / 2  # some is read ahead, during scoring
    assert seconds["redone work"] >= 10 * STEP


def test_a_keras_script_that_is_killed_on_every_rank(tmp_path):
    """An epoch has 20 steps, and ends with a save."""
    status = timed_run(
        tmp_path, "checkpoint.every=20", "--", sys.executable, FIXTURES / "sleepy.py"
    )
    seconds = status["seconds"]
    assert (status["attempts"], status["steps_redone"]) == (2, 10)
    assert seconds["training"] >= 58 * STEP and seconds["scoring"] >= 3 * SCORING
    assert seconds["redone work"] >= 10 * STEP
