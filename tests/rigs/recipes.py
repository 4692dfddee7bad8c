"""Settings and comparisons that the tests of schedules and freezing share."""

import numpy as np

STEPS, BATCH = 24, 16
GAMMA = "model/norm/gamma"
PLATEAU = {
    "task": "tasks.py:Smooth",
    "train": {
        "optimizer": {"name": "sgd", "lr": 0.3},
        "schedule": {"name": "plateau", "factor": 0.5, "patience": 2, "floor": 0.1},
    },
    "validate": {"every": 2},
    "params": {"validation": 20, "test": 0},
}
# It fails after ten steps. The mean id never improves, so the rate falls after steps 8 and 14.
RESCUED = {
    "task": "faults.py:Stateful",
    "train": {
        "batch_size": 18,
        "length": 16,
        "schedule": {"name": "plateau", "factor": 0.5, "patience": 3},
        "freeze": {"*norm*": 7, "dense": 7},
    },
    "params": {"validation": 20, "test": 0},
    "log": {"every": 1, "pictures": None},
    "validate": {"every": 2, "metric": "mean_id"},
    "checkpoint": {"every": 6, "keep_best": 0, "keep_last": 9},
    "resources": {"max_restarts": 0},
}


def add(series, name, task, train, ends=(), **settings):
    """A run that finishes at each of `ends`, and is then made longer."""
    settings = {"params": {"validation": 0, "test": 0}, "log": {"every": 1}} | settings
    for length in (*ends, STEPS):
        series.add(name, task, train=train | {"batch_size": BATCH, "length": length}, **settings)


def column(run, name):
    return [row.get(name) for row in run.rows("train")]


def first_steps(run):
    return [attempt["first_step"] for attempt in run.record()["attempts"]]


def assert_same(run, unbroken):
    found, expected = run.tensors(""), unbroken.tensors("")
    assert found.keys() == expected.keys()
    for key in expected:
        np.testing.assert_array_equal(found[key], expected[key], err_msg=key)
    assert run.rows("train", ["elapsed"]) == unbroken.rows("train", ["elapsed"])
