"""A rescue under srun, whose PMIx and node failures end a step in ways of their own."""

import os
import signal

import pytest

from tests.rigs import slurm_cluster
from tests.rigs.product import NUMPY_RANKS, until
from tests.rigs.slurm_jobs import NOISY, Login, log

# As a large model would, the rescue outlasts the second that PMIx waits before it acts.
SLOW = {"PACE": "0.2", "COPY_SECONDS": "5"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    slurm_cluster.require()
    with slurm_cluster.Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def login(cluster, tmp_path):
    settings = NOISY | {"log": {"every": 1}, "validate": {"every": 1000}}
    yield Login(cluster, tmp_path / "home", **settings)
    cluster.drain_jobs()


def submit(login, run):
    job = login.sbatch(run, "--nodes", 2, env=NUMPY_RANKS | SLOW)
    until(lambda: run.logged_step() >= 5, "training")
    assert not run.steps()
    return job


def assert_goes_on_from(run, trained):
    until(lambda: len(run.record()["attempts"]) == 2, "the restart", timeout=120)
    assert run.record()["attempts"][1]["first_step"] >= trained, log(run)


@pytest.mark.parametrize("rank", [1, 0])
def test_the_step_is_saved_when_a_rank_is_killed(login, rank):
    run = login.run("killed")
    submit(login, run)
    trained = run.logged_step()
    os.kill(run.rank_records()[rank]["pid"], signal.SIGKILL)
    assert_goes_on_from(run, trained)


@pytest.mark.parametrize("node", ["node2", "node1"])
def test_the_step_is_saved_when_slurm_finds_a_node_lost_before_the_watchdog_does(login, node):
    run = login.run("lost")
    job = submit(login, run)
    trained = run.logged_step()
    login.cluster.cut(node)
    login.cluster.kill_node(node)
    try:
        login.until_requeued(job)
    finally:
        login.cluster.revive(node)
    login.cluster.hurry(job)
    assert_goes_on_from(run, trained)
