"""A node that keeps failing, on a real Slurm with nodes to spare; and the allocations' time."""

import os
import signal
import time

import pytest

from tests.rigs import slurm_cluster
from tests.rigs.product import finish, until
from tests.rigs.slurm_jobs import NOISY, Login, log

LONG = ("train.length=100000", "checkpoint.every=4")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    slurm_cluster.require()
    with slurm_cluster.Cluster(tmp_path_factory.mktemp("cluster"), nodes=4) as running:
        yield running


@pytest.fixture
def login(cluster, tmp_path, numpy_ranks):
    login = Login(cluster, tmp_path / "home", **NOISY)
    login.env |= numpy_ranks | {"PACE": "0.2"}
    yield login
    cluster.drain_jobs()


def hosts(run):
    return [attempt["hosts"] for attempt in run.record()["attempts"]]


def kill_rank_1(login, run, attempt):
    login.until_training(run, attempt)
    os.kill(run.rank_records()[1]["pid"], signal.SIGKILL)


def test_a_node_that_fails_twice_is_left_out_while_there_is_a_spare(login):
    run = login.run("run")
    job = login.sbatch(run, *LONG, "--nodes", 2, "--sbatch-arg=--exclude=node3")
    for attempt in (1, 2):
        kill_rank_1(login, run, attempt)
    login.until_requeued(job)
    for attempt in (3, 4):
        kill_rank_1(login, run, attempt)
    login.until_training(run, 5)
    assert hosts(run) == [["node1", "node2"]] * 2 + [["node1", "node4"]] * 3, log(run)
    assert login.slurm("squeue", "-h", "-j", job, "-o", "%x") == "node[2-3]"
    assert "excluding node2, which failed more than once" in log(run)
    assert "node4 has failed more than once, but is not left out" in log(run)
    assert "restart 2" not in log(run)


def test_a_batch_node_that_vanishes_counts_until_slurm_takes_it_back(login):
    """The test watches the queue: the allocations last as long as the job is seen to hold nodes."""
    run, seen = login.run("run"), {"PENDING": 0.0, "held": 0.0}

    def watch(condition):
        then = time.monotonic()
        while not condition(state := login.field(job, "state")):
            now = time.monotonic()
            seen[state if state in seen else "held"] += now - then
            then = now
            time.sleep(0.05)

    job = login.sbatch(run, "train.length=500", "checkpoint.every=4", "--nodes", 2)
    for attempt in (1, 2):
        watch(lambda _: run.steps() and len(hosts(run)) == attempt)  # noqa: B023
        if attempt == 1:
            os.kill(run.rank_records()[1]["pid"], signal.SIGKILL)
    watch(lambda _: run.steps()[-1] > 60)
    began = time.monotonic()
    login.cluster.cut("node1")
    login.cluster.kill_node("node1")
    seen["held"] += time.monotonic() - began
    watch(lambda state: state == "COMPLETED")
    login.cluster.revive("node1")
    status = login.status(run)
    print(seen, sum(status["seconds"].values()), status, run)
    assert (status["state"], status["attempts"]) == ("finished", 3), log(run)
    # Slurm's times are whole seconds.
    assert sum(status["seconds"].values()) == pytest.approx(seen["held"], rel=0.01, abs=2)
    assert status["queue_seconds"] == pytest.approx(seen["PENDING"], abs=3)


def test_a_host_over_ssh_that_fails_twice_makes_way_for_a_spare_one(login):
    run = login.run("run")
    where = ("-n", 2, "-H", "node1:1,node2:1,node3:1", "--run-dir", run)
    process = login.start("run", "config.yaml", *LONG, *where)
    for attempt in (1, 2):
        until((run.path / "run.json").exists, "an attempt", process)
        kill_rank_1(login, run, attempt)
    login.until_training(run, 3)
    login.ringleader("stop", run).expect(0)
    assert "excluding node2" in finish(process).stderr
    assert hosts(run) == [["node1", "node2"]] * 2 + [["node1", "node3"]]
