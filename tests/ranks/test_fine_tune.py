"""A run that starts from another's weights."""

import shutil

import numpy as np
import pytest

from tests.rigs.product import Run, ringleader, write_config
from tests.rigs.saved_runs import served_run
from tests.rigs.served import forward, random_weights, write_split


def test_a_fine_tune_is_scored_at_once_keeps_what_is_frozen_and_outlives_its_source(tmp_path):
    source, weights = served_run(tmp_path), random_weights(10)
    write_split(tmp_path / "data", "train", 40)
    data = write_split(tmp_path / "data", "validation", 11)
    config = write_config(
        tmp_path,
        "serving.py:Served",
        paths=dict.fromkeys(("train", "data"), str(tmp_path / "data")),
        init_from={"path": "$SOURCE", "checkpoint": 15, "freeze": ["hidden", "norm"]},
        train={"batch_size": 8, "length": 2, "moving_average": 0.5},
    )
    run = Run(tmp_path / "tuned")
    first = ringleader("run", config, "--run-dir", run, "-n", 2, env={"SOURCE": str(source.path)})
    assert "loaded: model/* (8 tensors, 85 values)" in first.expect(0).stdout
    at_once = run.rows("validation")[0]
    loss = np.mean((forward(weights, data["x"]) - data["y"]) ** 2)
    assert (at_once["step"], at_once["loss"]) == (0, pytest.approx(loss, rel=1e-5))

    shutil.rmtree(source.path)
    assert "loaded:" not in ringleader("resume", run, "train.length=4", "-n", 1).expect(0).stdout
    assert run.steps()[-1] == 4
    assert [row["step"] for row in run.rows("validation")].count(0) == 1
    for key, value in run.tensors().items():
        began = weights.get(key.replace("model", "average", 1), weights[key])
        assert np.array_equal(value, began) == ("/out/" not in key), key
