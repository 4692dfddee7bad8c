"""A sweep on this host: one point after another, side by side, and by successive halving."""

import os
import re
import signal

import numpy as np
import pytest

from tests.rigs import sweeps
from tests.rigs.product import Run, finish, ringleader, start, until, write_config


def finished(folder):
    return [path.parents[1] for path in folder.glob("runs/*/metrics/test.csv")]


def test_a_sweep_outlives_a_failed_point_ends_on_ctrl_c_and_goes_on_from_there(
    tmp_path, numpy_ranks
):
    write_config(
        tmp_path, "tasks.py:Noisy", train={"batch_size": 16, "length": 40}, log={"every": 1}
    )
    # With no training examples, the first point fails, but only once it has started.
    sweep = ("sweep", "config.yaml", "params.train=0,50,60", "-n", 1)
    process = start(*sweep, cwd=tmp_path, env=numpy_ranks | {"PACE": "0.5"})
    (table,) = until(lambda: list(tmp_path.glob("runs/*/metrics/train.csv")), "a step", process)
    process.send_signal(signal.SIGINT)
    first = finish(process).expect(130)
    assert "there is no train data" in first.stderr
    assert re.search(r"stopped .* params.train=50$", first.stdout, re.MULTILINE)
    assert "point 3" not in first.stdout

    sweep = ("sweep", "config.yaml", "params.train=50,60", "-n", 1)
    second = ringleader(*sweep, cwd=tmp_path, env=numpy_ranks).expect(0)
    assert len(Run(table.parent.parent).record()["attempts"]) == 2
    runs = {run.record()["examples"]["train"]: run for run in map(Run, finished(tmp_path))}
    assert sorted(runs) == [50, 60]
    best = {n: min(row["loss"] for row in run.rows("validation")) for n, run in runs.items()}
    expected = [(runs[n].path.name, str(n)) for n in sorted(best, key=best.get)]
    for said in (second.stdout.rpartition("\n\n")[2], ringleader("runs", cwd=tmp_path).stdout):
        assert re.findall(r"^runs/(\S+) +finished +40 .*train=(\d+)$", said, re.M) == expected

    longer = ringleader(*sweep[:2], "params.train=50,60,70", "--dry-run", cwd=tmp_path).expect(0)
    (command,) = longer.stdout.splitlines()
    assert "params.train=70" in command


def test_a_value_that_the_task_refuses_is_found_before_any_point_starts(tmp_path):
    write_config(tmp_path)
    result = ringleader("sweep", "config.yaml", "params.train=50,many", cwd=tmp_path).expect(2)
    assert "params.train" in result.stderr
    assert not (tmp_path / "runs").exists()


two_cores = pytest.mark.skipif(sweeps.CORES < 2, reason="two points need two cores")


@two_cores
def test_points_side_by_side_divide_the_visible_gpus_and_the_cores(tmp_path):
    (listing := tmp_path / "nvidia-smi").write_text("#!/bin/sh\n" + "echo GPU 0: H100\n" * 8)
    listing.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "7,2,5,3"}
    write_config(tmp_path, **sweeps.meeting(4))
    sweep = ("sweep", "config.yaml", "seed=1,2,3", "--max-parallel", 2)
    said = ringleader(*sweep, cwd=tmp_path, env=env).expect(0).stdout
    *first, third = sweeps.given(tmp_path)
    assert sweeps.are_apart(first) and third in first
    assert sorted(sorted(gpu for _, gpu in x["gpus"]) for x in first) == [["2", "7"], ["3", "5"]]
    assert set(re.findall(r"^\[(\d)\] .*hello$", said, re.MULTILINE)) == {"1", "2", "3"}

    last = str(max(os.sched_getaffinity(0)))
    narrow = {"prefix": ("taskset", "-c", last), "env": {"CUDA_VISIBLE_DEVICES": ""}}
    dry = ringleader(*sweep, "--dry-run", cwd=tmp_path, **narrow).expect(0)
    assert "enough for only 1 point at once" in dry.stderr
    assert set(re.findall(r"--cpu-list (\S+)", dry.stdout)) == {last}


@two_cores
def test_halving_survives_ctrl_c_and_bad_points_and_ends_as_the_full_grid(tmp_path, numpy_ranks):
    # Validations do not fall on a third of the length, where one would count against patience.
    settings = {"train": {"batch_size": 16, "length": 64}, "log": {"every": 1}}
    write_config(tmp_path, "tasks.py:Noisy", **settings, validate={"every": 6, "patience": 3})
    rates = (1e-3, 0.3, 1e30, 0.02)
    sweep = ("sweep", "config.yaml", f"train.optimizer.lr={','.join(map(str, rates))}")
    sweep += ("-n", 1, "--max-parallel", 2)
    process = start(*sweep, "--halving", cwd=tmp_path, env=numpy_ranks | {"PACE": "1"})
    until(lambda: len(list(tmp_path.glob("runs/*/metrics/train.csv"))) == 2, "steps", process)
    process.send_signal(signal.SIGINT)
    stopped = sweeps.table(finish(process).expect(130).stdout, tmp_path)
    assert [state for state, _ in stopped.values()] == ["stopped"] * 2 + ["not started"] * 2
    assert all(run.steps() == [run.logged_step()] for _, run in list(stopped.values())[:2])

    said = ringleader(*sweep, "--halving", cwd=tmp_path, env=numpy_ranks).expect(1).stdout
    found = sweeps.table(said, tmp_path)
    whole = tmp_path / "whole"
    write_config(whole, "tasks.py:Noisy", **settings, validate={"every": 6, "patience": 3})
    good = ("train.optimizer.lr=1e-3,0.3,0.02", *sweep[3:])
    full = sweeps.table(ringleader(*sweep[:2], *good, cwd=whole, env=numpy_ranks).stdout, whole)

    def best(rate, step):
        return min(row["loss"] for row in full[rate][1].rows("validation") if row["step"] <= step)

    *kept, dropped = sorted(full, key=lambda rate: best(rate, 18))
    assert list(found) == [*sorted(kept, key=lambda rate: best(rate, 64)), dropped, 1e30]
    assert found[1e30][0] in ("not finite", "failed")
    state, run = found[dropped]
    assert (state, run.steps()[-1], run.rows("test")) == ("dropped", 18, [])
    for rate in kept:
        (state, run), unbroken = found[rate], full[rate][1]
        assert (state, run.steps()) == ("finished", unbroken.steps())
        np.testing.assert_equal(run.tensors(""), unbroken.tensors(""))
        for split in ("validation", "test"):
            assert run.rows(split, ["elapsed"]) == unbroken.rows(split, ["elapsed"])
    assert 18 < min(found[rate][1].steps()[-1] for rate in kept) < 64  # patience ran out

    # What was trained in full is judged at the rung all the same, and nothing is trained again.
    again = ringleader(*sweep[:2], *good, "--halving", cwd=whole, env=numpy_ranks).expect(0).stdout
    assert "--- point" not in again
    assert re.search(rf"finished +18 steps +{best(dropped, 18):.4g} ", again)
