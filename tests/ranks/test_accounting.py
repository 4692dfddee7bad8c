"""The account of time on real ranks, against known sleeps and the test's own stopwatch."""

import time

import pytest

from ringleader.launcher.api.launch import train
from ringleader.launcher.target import Target
from tests.rigs.product import write_config

PACE, SCORING_PACE = 0.1, 0.05


def test_a_run_that_always_dies_in_one_place_ends_with_every_second_accounted_for(
    tmp_path, numpy_ranks, monkeypatch
):
    """Both ranks are killed after step 10, so no rescue helps, and the checkpoint is of step 8."""
    paces = {"PACE": str(PACE), "SCORING_PACE": str(SCORING_PACE)}
    for name, value in (numpy_ranks | paces | {"FAULT": "SIGKILL 0,1"}).items():
        monkeypatch.setenv(name, value)
    config = write_config(
        tmp_path,
        "faults.py:Faulty",
        params={"validation": 64, "test": 0},
        train={"batch_size": 16, "length": 16},
        validate={"every": 8},
        checkpoint={"every": 4},
        resources={"max_restarts": 1},
    )

    def timed_job():
        began = time.monotonic()
        run = train(config, target=Target(ranks=2), run_dir=tmp_path / "run")
        run.wait()
        return time.monotonic() - began, run.status()

    first, status = timed_job()
    assert (status["state"], status["attempts"], status["steps_redone"]) == ("failed", 2, 4)
    monkeypatch.delenv("FAULT")
    second, status = timed_job()
    assert (status["state"], status["attempts"], status["steps_redone"]) == ("finished", 3, 4)

    # An attempt's first step counts as compiling, or as recovery. Sleeps never fall short.
    seconds = status["seconds"]
    print(seconds, first + second, sum(seconds.values()))
    assert seconds["training"] >= 14 * PACE and seconds["redone work"] >= 3 * PACE
    assert seconds["scoring"] >= 2 * 4 * SCORING_PACE and seconds["recovery"] >= 2 * PACE
    assert sum(seconds.values()) <= first + second
    assert status["goodput"] == pytest.approx(seconds["training"] / sum(seconds.values()), abs=1e-4)
