"""What TensorFlow's step keeps, so that a rescue has the whole state of one step and no more."""

import numpy as np
import pytest

from tests.rigs.product import Run, ringleader, write_config
from tests.rigs.series import Series

AFTER = 10
SETTINGS = {
    "train": {"batch_size": 18, "length": 16, "moving_average": 0.5},
    "log": {"every": 4, "pictures": None},
    "validate": {"every": 5},
    "checkpoint": {"every": 6, "keep_best": 0},
    "resources": {"max_restarts": 0},
}
TASK = "faults.py:Stateful"


def assert_same(run, unbroken):
    found, expected = run.tensors(""), unbroken.tensors("")
    assert found.keys() == expected.keys()
    for key in expected:
        np.testing.assert_array_equal(found[key], expected[key], err_msg=key)
    for split in ("train", "validation"):
        assert run.rows(split, ["elapsed"]) == unbroken.rows(split, ["elapsed"])


def first_steps(run):
    return [attempt["first_step"] for attempt in run.record()["attempts"]]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    series = Series(tmp_path_factory.mktemp("alone"), ranks=1)
    series.add("unbroken", TASK, **SETTINGS)
    for name in ("step", "nan", "update"):
        series.add(name, TASK, env={"STRIKE": f"{name} 0"}, **SETTINGS)
        series.add(name, TASK, **SETTINGS)
    series.add("overflow", "faults.py:Overflowing", **SETTINGS)
    return series.run()


@pytest.mark.parametrize("name", ["step", "nan"])
def test_a_lone_rank_saves_the_step_before_the_one_that_failed(alone, name):
    assert first_steps(alone[name]) == [0, AFTER]
    assert_same(alone[name], alone["unbroken"])


def test_an_update_that_fails_half_way_is_not_saved(alone):
    assert first_steps(alone["update"]) == [0, 6]
    assert_same(alone["update"], alone["unbroken"])


def test_a_variance_that_overflows_under_a_finite_loss_is_not_saved(alone):
    run = alone["overflow"]
    assert (run.failure["kind"], run.failure["step"]) == ("non_finite", AFTER + 1)
    assert "batch norm's variance" in run.failure["cause"]
    assert run.steps()[-1] == AFTER
    assert all(np.isfinite(array).all() for array in run.tensors("").values())


def test_another_rank_has_all_of_rank_0s_state_in_a_step_and_in_validation(tmp_path):
    config, run = write_config(tmp_path, TASK, **SETTINGS), Run(tmp_path / "run")
    for strike in ("kill-step 0", "kill-scoring 0"):
        ringleader("run", config, "-n", 2, "--run-dir", run, env={"STRIKE": strike}).expect(1)
    series = Series(tmp_path, ranks=2)
    series.add("run", TASK, **SETTINGS)
    series.add("unbroken", TASK, **SETTINGS)
    unbroken = series.run()["unbroken"]
    assert first_steps(run) == [0, AFTER, 15]
    assert_same(run, unbroken)
