"""A PyTorch DDP script, unchanged, on two nodes of the test cluster."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.rigs.hosts import INTERFACE
from tests.rigs.product import FIXTURES, until
from tests.rigs.slurm_jobs import Login, log
from tests.slurm.conftest import new_cluster

PEERS = Path(sys.prefix) / "peers"
X, Y = np.random.default_rng(0).normal(size=(12, 3)), np.arange(12.0)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    assert (PEERS / "torch").is_dir(), "`make soak` installs PyTorch"
    with new_cluster(tmp_path_factory) as running:
        yield running


@pytest.fixture
def paused(cluster, tmp_path):
    """Rank 1 waits at step 5, and rank 0 waits for it in an all-reduce."""
    login = Login(cluster, tmp_path / "home", task="script")
    variables = {"PYTHONPATH": str(PEERS), "GLOO_SOCKET_IFNAME": INTERFACE, "PAUSE": "1"}
    login.write("site.yaml", {"environment": {"set": variables}})
    shutil.copy(FIXTURES / "ddp.py", login.home)
    (login.home / "data.json").write_text(json.dumps({"x": X.tolist(), "y": Y.tolist()}))
    run = login.run("ddp")
    submit = ("submit", "config.yaml", "--site", "site.yaml", "--nodes", 2, "--run-dir", run)
    login.ringleader(*submit, "--", "python", "ddp.py").expect(0)
    files = [login.home / f"paused-{rank}" for rank in (0, 1)]
    until(lambda: all(map(Path.exists, files)) or "ended" in log(run), "the ranks to pause")
    assert "ended" not in log(run), log(run)
    yield login, run, login.status(run)["job_id"]
    cluster.drain_jobs()


def test_it_is_requeued_and_ends_where_gradient_descent_does(paused):
    login, run, job = paused
    login.slurm("scancel", "--batch", "--signal=USR1", job)
    assert login.wait(job) == "COMPLETED", log(run)
    assert "interrupted (time limit)" in log(run) and login.status(run)["state"] == "finished"

    result, weights = json.loads((login.home / "result.json").read_text()), np.zeros(3)
    for _ in range(10):
        weights -= 0.05 * 2 * X.T @ (X @ weights - Y) / len(Y)
    assert (result["first"], result["places"]) == (5, [["node1", "0"], ["node2", "0"]])
    np.testing.assert_allclose(result["weights"], weights, atol=1e-5)


def test_the_verdict_names_the_rank_that_died_and_not_the_one_that_noticed(paused):
    login, run, job = paused
    guard = run.rank_records()[1]["guard_pid"]
    os.kill(guard, signal.SIGSTOP)  # so that rank 0's error is the first on record
    os.kill(int(until((login.home / "paused-1").read_text, "its pid")), signal.SIGKILL)
    until(lambda: list(run.path.glob("failures/*.rank-0.json")), "rank 0 to notice")
    os.kill(guard, signal.SIGCONT)
    assert login.wait(job) == "FAILED", log(run)
    failure = login.status(run)["failure"]
    assert (failure["rank"], failure["host"], failure["kind"]) == (1, "node2", "killed"), log(run)
