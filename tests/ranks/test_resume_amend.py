"""`resume --amend` as a user types it. The ranks train Smooth with Adam."""

import base64
import json
import re
import shlex
import shutil

import pytest

from tests.fixtures import problem
from tests.rigs import reference
from tests.rigs.product import (
    FIXTURES,
    Run,
    assert_close,
    ringleader,
    write_config,
)
from tests.rigs.series import cut_checkpoints

AMEND = ("--amend", "train.optimizer.lr=1e-3", "--amend", "train.batch_size=5")
LISTED = {
    "step": 8,
    "settings": {"train.batch_size": 5, "train.optimizer.lr": 0.001},
    "was": {"train.batch_size": 16, "train.optimizer.lr": 0.01},
}


def by_hand(*stretches):
    """Each is so many steps, a batch size and a rate."""
    data, stream = problem.examples("train", 103), iter(reference.batches(103, 1, 999)[:, 0])
    weights, optimizer = reference.variables(), reference.Adam()
    for steps, size, rate in stretches:
        for _ in range(steps):
            chosen = [next(stream) for _ in range(size)]
            with reference.tf.GradientTape() as tape:
                errors = reference.errors(weights, {name: x[chosen] for name, x in data.items()})
                loss = reference.tf.reduce_mean(errors**2)
            optimizer.apply(weights, tape.gradient(loss, weights), rate)
    return reference.as_arrays(weights)


def offered(result):
    """The command with which a refusal ends."""
    return shlex.split(result.expect(2).stderr.splitlines()[-1])[1:]


@pytest.fixture(scope="module")
def original(tmp_path_factory, numpy_ranks):
    """Trained for 16 steps on two ranks, and then again from step 8, amended."""
    folder = tmp_path_factory.mktemp("amend")
    train = {"batch_size": 16, "length": 16, "optimizer": {"lr": 0.01}}
    every = {"log": {"every": 2}, "validate": {"every": 4}, "checkpoint": {"keep_every": 4}}
    config = write_config(folder, "faults.py:FaultySmooth", train=train, **every)
    run = Run(folder / "run")
    ringleader("run", config, "-n", 2, "--run-dir", run, env=numpy_ranks).expect(0)
    ringleader("resume", run, "--from", 8, *AMEND, env=numpy_ranks).expect(0)
    return config, run


@pytest.fixture
def run(original, tmp_path, numpy_ranks, monkeypatch):
    for name, value in numpy_ranks.items():
        monkeypatch.setenv(name, value)
    return Run(shutil.copytree(original[1], tmp_path / "a run"))


def test_an_amendment_is_followed_and_shown(run, tmp_path):
    assert_close(run.tensors(), by_hand((8, 16, 0.01), (8, 5, 0.001)))
    assert run.status()["amendments"] == [LISTED]
    words = "at step 8: train.batch_size from 16 to 5, train.optimizer.lr from 0.01 to 0.001"
    assert words in ringleader("status", run).expect(0).stdout
    ringleader("report", run, cwd=tmp_path).expect(0)
    page = (tmp_path / "report.html").read_text()
    charts = [base64.b64decode(x) for x in re.findall(r'svg\+xml;base64,([^"]+)', page)]
    assert words in page
    assert charts
    assert all(b'id="amendment-0"' in chart for chart in charts)


def test_the_first_command_keeps_it_through_a_fall_back_a_rescue_and_a_lost_record(original, run):
    command = ("run", original[0], "-n", 2, "--run-dir", run)
    assert "already finished" in ringleader(*command).expect(0).stdout
    cut_checkpoints(run, after=4)
    ringleader(*command, env={"FAULT": "raise 0"}).expect(1)
    assert run.status()["step"] == 10
    (run.path / "run.json").unlink()
    ringleader("resume", run).expect(0)
    assert_close(run.tensors(""), original[1].tensors(""), 0)
    assert run.rows("train", ["elapsed"]) == original[1].rows("train", ["elapsed"])
    assert run.status()["amendments"] == [LISTED]


def test_the_offered_command_makes_a_second_amendment(original, run):
    changed = ("train.optimizer.lr=0.02", "train.batch_size=5", "train.length=2 epochs")
    refusal = ringleader("run", original[0], *changed, "--run-dir", run)
    assert "train.optimizer.lr: was 0.001, now 0.02" in refusal.stderr
    assert "init_from=" in refusal.stderr
    ringleader(*offered(refusal)).expect(0)
    # 168 examples are behind step 16, and two epochs are 206.
    assert_close(run.tensors(), by_hand((8, 16, 0.01), (8, 5, 0.001), (8, 5, 0.02)))
    assert "already finished" in ringleader("resume", run).expect(0).stdout


def test_a_released_run_is_amended(tmp_path, numpy_ranks):
    run = Run(shutil.copytree(FIXTURES / "format-1", tmp_path / "run"))
    words = (f"task={FIXTURES}/tasks.py:Smooth", "--from", 8, *AMEND, "-n", 1)
    ringleader("resume", run, *words).expect(0)
    assert_close(run.tensors(), by_hand((8, 16, 0.01), (4, 5, 0.001)))
    assert json.loads((run.path / "run.json").read_text())["format"] == 1
