"""Hosts on the test cluster. test_submit.py has the run over ssh, beside those under Slurm."""

import pytest

from ringleader.cluster.hosts import expand
from tests.rigs.slurm_jobs import Login


@pytest.fixture(scope="module")
def login(cluster, tmp_path_factory):
    home = tmp_path_factory.mktemp("ssh") / "it's a $(folder)"
    return Login(cluster, home, task="tasks.py:Smooth")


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
