"""Ranks started over ssh, on the test cluster's nodes."""

import json

import pytest

from ringleader.cluster.hosts import expand
from tests.rigs.product import assert_close, ringleader
from tests.rigs.slurm_jobs import Login


@pytest.fixture(scope="module")
def login(cluster, tmp_path_factory):
    home = tmp_path_factory.mktemp("ssh") / "it's a $(folder)"
    train = {"batch_size": 16, "length": 30, "optimizer": {"lr": 0.01}}
    return Login(cluster, home, task="watched.py:Watched", train=train)


@pytest.fixture(scope="module")
def spread(login):
    """A relative $SEEN arrives only if both the environment and the directory do."""
    (login.home / "hosts").write_text("# two nodes\r\nnode[1-2] slots=2\r\n")
    run = login.run("spread")
    arguments = ("run", "config.yaml", "--hostfile", "hosts", "--run-dir", run)
    run.result = login.ringleader(*arguments, env={"SEEN": "seen by ssh"}).expect(0)
    return run


def test_two_hosts_of_two_ranks_end_on_the_local_weights(login, spread):
    local = login.run("local")
    arguments = ("run", "config.yaml", "task=tasks.py:Smooth", "-n", 4, "--run-dir", local)
    ringleader(*arguments, cwd=login.home).expect(0)
    assert spread.record()["attempts"][0]["hosts"] == ["node1", "node1", "node2", "node2"]
    assert spread.steps()[-1] == 30
    assert_close(spread.tensors(), local.tensors())


def test_exactly_one_rank_writes_the_record(login, spread):
    seen = [json.loads((login.home / "seen by ssh" / f"{n}.json").read_text()) for n in range(4)]
    writes = [bool(set(report["written"]) - {"logs", "failures"}) for report in seen]
    assert writes == [True, False, False, False]
    assert spread.result.stdout.count("hello from rank") == 1


def test_an_unreachable_host_is_named_and_nothing_is_left(login, cluster):
    run = login.run("cut")
    cluster.cut("node2")
    try:
        result = login.ringleader("run", "config.yaml", "-H", "node[1-2]", "--run-dir", run)
    finally:
        cluster.mend("node2")
        cluster.drain_jobs()
    assert "node2: unreachable" in result.expect(2).stderr
    assert "node1" not in result.stderr
    assert not run.path.exists()


def test_a_run_folder_that_a_host_does_not_share_is_refused(login):
    result = login.ringleader("run", "config.yaml", "-H", "node1", "--run-dir", "/run/scratch/run")
    assert "node1: it does not share /run/scratch" in result.expect(2).stderr


@pytest.mark.parametrize(
    "text",
    [
        "n[009-011],b04-[09-10]",
        "n[08-100,3,3],a,,a b",
        "n[9-010],[1-2],10.0.0.[1-3]",
        "a[1-2]b[3-4]c[5-6]d[7-8],r[1-2][01-02]",
    ],
)
def test_host_lists_expand_as_scontrol_does(login, text):
    assert expand(text) == login.slurm("scontrol", "show", "hostnames", text).split()
