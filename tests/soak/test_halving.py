"""Successive halving against the full grid, on Fashion-MNIST. docs/sweeps.md has the figures."""

import os
import re
from itertools import product

import numpy as np

from tests.rigs import sweeps
from tests.rigs.product import Run, finish, ringleader, start, write_config
from tests.rigs.series import Series

RATES, WIDTHS, DROPOUTS = (3e-4, 3e-3, 3e-2), (16, 64, 256), (0.0, 0.25, 0.5)
STEPS = 540


def settings(rate, hidden, dropout):
    return {
        "params": {"channels": [8, 16], "hidden": hidden, "dropout": dropout},
        "train": {
            "batch_size": 64,
            "length": STEPS,
            "optimizer": {"name": "adam", "lr": rate},
            "schedule": {"name": "cosine", "warmup": 20, "span": STEPS},
        },
        "validate": {"every": 60, "metric": "accuracy", "mode": "max", "batch_size": 500},
    }


def accuracy(run):
    return max(row["accuracy"] for row in run.rows("validation"))


def test_halving_finds_one_of_the_best_three_for_a_third_of_the_steps(tmp_path, record_property):
    grid, full = list(product(RATES, WIDTHS, DROPOUTS)), {}
    for rate in RATES:
        series, points = Series(tmp_path / f"full-{rate}", 1), [x for x in grid if x[0] == rate]
        for number, point in enumerate(points):
            series.add(str(number), "classify", **settings(*point))
        full |= zip(points, series.run().values(), strict=True)

    write_config(tmp_path, "classify", **settings(*grid[0]))
    axes = {"train.optimizer.lr": RATES, "params.hidden": WIDTHS, "params.dropout": DROPOUTS}
    words = [f"{key}={','.join(map(str, values))}" for key, values in axes.items()]
    # One thread for each point, as the full grid had.
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    sweep = start(
        *("sweep", "config.yaml", *words, "--halving", "--max-parallel", 2),
        cwd=tmp_path,
        env={"CUDA_VISIBLE_DEVICES": ""},
        prefix=("taskset", "--cpu-list", cpus),
    )
    said = finish(sweep, timeout=3600).expect(0).stdout
    rows = re.findall(
        r"^(runs/\S+) .*lr=(\S+) params.hidden=(\S+) params.dropout=(\S+)$", said, re.M
    )
    found = {tuple(map(float, point)): Run(tmp_path / path) for path, *point in rows}
    assert sorted(found) == sorted(grid)

    attempts = [attempt for run in found.values() for attempt in run.record()["attempts"]]
    steps = sum(attempt["step"] - attempt["first_step"] for attempt in attempts)
    ranking = sorted(grid, key=lambda point: -accuracy(full[point]))
    chosen = next(iter(found))
    record_property("share of the steps", steps / (len(grid) * STEPS))
    record_property("place of the chosen", ranking.index(chosen) + 1)
    record_property("accuracy of the chosen", accuracy(full[chosen]))
    record_property("best accuracy", accuracy(full[ranking[0]]))
    assert steps <= len(grid) * STEPS / 3
    assert chosen in ranking[:3]

    survivors = [point for point, run in found.items() if run.rows("test")]
    assert survivors == list(found)[:3]
    for point in survivors:
        np.testing.assert_equal(found[point].tensors(""), full[point].tensors(""))
        for split in ("validation", "test"):
            assert found[point].rows(split, ["elapsed"]) == full[point].rows(split, ["elapsed"])


def test_a_pause_changes_neither_a_plateau_nor_patience_and_a_nan_drops_out(tmp_path):
    schedule = {"name": "plateau", "factor": 0.5, "patience": 1}
    train, rule = (
        {"batch_size": 16, "length": 100, "schedule": schedule},
        {"every": 6, "patience": 6},
    )
    write_config(tmp_path, "tasks.py:Noisy", train=train, validate=rule, log={"every": 1})
    sweep = ("sweep", "config.yaml", "train.optimizer.lr=1e30,0.3,1e-5", "-n", 2, "--halving")
    found = sweeps.table(ringleader(*sweep, cwd=tmp_path).expect(1).stdout, tmp_path)
    assert [(rate, state) for rate, (state, _) in found.items()] == [
        (0.3, "finished"),
        (1e-5, "dropped"),
        (1e30, "failed"),
    ]
    assert "--- point" not in ringleader(*sweep, cwd=tmp_path).expect(1).stdout

    survivor, whole = found[0.3][1], Run(tmp_path / "whole")
    run = ("run", "config.yaml", "train.optimizer.lr=0.3", "-n", 2, "--run-dir", whole)
    ringleader(*run, cwd=tmp_path).expect(0)
    np.testing.assert_equal(survivor.tensors(""), whole.tensors(""))
    for split in ("train", "validation", "test"):
        assert survivor.rows(split, ["elapsed"]) == whole.rows(split, ["elapsed"])
    rates = [row["lr"] for row in whole.rows("train")]
    assert rates[0] > rates[29] > rates[-1]  # it fell before the pause at step 30, and after it
