"""The test cluster itself: it runs MPI across its nodes, and leaves nothing behind."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rigs import cluster_config, slurm_cluster
from tests.rigs.hosts import RigError, wait_for
from tests.rigs.slurm_cluster import Cluster

ALL_REDUCE = """
import socket
from mpi4py import MPI

world = MPI.COMM_WORLD
total = world.allreduce(world.rank + 1)
hosts = world.gather(socket.gethostname())
if world.rank == 0:
    print(total, *hosts)
"""
FOUR_RANKS_ON_TWO_NODES = "10 node1 node1 node2 node2"


@pytest.fixture(scope="module", autouse=True)
def _cluster_can_run():
    slurm_cluster.require()


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("rig") / "it's a cluster") as cluster:
        yield cluster


@pytest.fixture
def all_reduce(tmp_path):
    script = tmp_path / "all_reduce.py"
    script.write_text(ALL_REDUCE)
    return [sys.executable, script]


def output(cluster, argv, **options):
    result = cluster.run(argv, capture_output=True, text=True, timeout=60, **options)
    assert result.returncode == 0, f"{result.stderr}\n{cluster.logs()}"
    return result.stdout.strip()


def networks_in_use():
    networks = set()
    for link in Path("/proc").glob("[0-9]*/ns"):
        with contextlib.suppress(OSError):
            networks.add(os.readlink(link / "net"))
    return networks


def machine_state():
    links = [line.split(":")[0] for line in Path("/proc/net/dev").read_text().splitlines()]
    files = ["/proc/self/mountinfo", "/etc/hosts", "/etc/ssh/ssh_config"]
    return links, os.uname().nodename, [Path(file).read_text() for file in files]


def test_srun_all_reduces_across_nodes(rig, all_reduce):
    srun = ["srun", "--mpi=pmix", "--nodes=2", "--ntasks-per-node=2"]
    assert output(rig, [*srun, *all_reduce]) == FOUR_RANKS_ON_TWO_NODES


def test_mpirun_all_reduces_across_nodes_over_ssh(rig, all_reduce):
    mpirun = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "-H", "node1:2,node2:2"]
    assert output(rig, [*mpirun, *all_reduce]) == FOUR_RANKS_ON_TWO_NODES


def test_a_job_is_given_the_gpus_it_asks_for(rig):
    assert output(rig, ["srun", "--gres=gpu:fake:2", "printenv", "CUDA_VISIBLE_DEVICES"]) == "0,1"


def test_ssh_between_nodes_lands_in_the_private_mounts_of_the_target(rig):
    output(rig, ["touch", "/dev/shm/mark"], node="node2")
    look = "hostname; find /dev/shm -name mark"
    assert output(rig, ["ssh", "node2", look], node="node1").split() == ["node2", "/dev/shm/mark"]
    assert output(rig, ["ssh", "node1", look], node="node2").split() == ["node1"]


def test_the_prefix_keeps_the_pid_and_the_directory(rig, tmp_path):
    argv = [*rig.prefix, sys.executable, "-c", "import os; print(os.getpid(), os.getcwd())"]
    with subprocess.Popen(argv, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.read().strip() == f"{process.pid} {tmp_path}"


def test_a_killed_node_loses_its_processes_and_serves_again_once_revived(rig):
    with subprocess.Popen([*rig.node_prefix("node2"), "sleep", "60"]) as process:
        wait_for(lambda: rig.processes("node2") == [process.pid], "sleep to start")
        rig.kill_node("node2")
    assert process.returncode == -signal.SIGKILL
    rig.revive("node2")
    assert output(rig, ["srun", "--nodelist=node2", "hostname"]) == "node2"


def test_drain_jobs_does_not_wait_for_a_job_that_ignores_sigterm(rig, tmp_path):
    script = "trap '' TERM; touch started; sleep 60"
    output(rig, ["sbatch", f"--wrap={script}"], cwd=tmp_path)
    wait_for((tmp_path / "started").exists, "the job to start")
    rig.drain_jobs(timeout=20)
    assert output(rig, ["squeue", "--noheader"]) == ""


def test_stop_leaves_nothing_behind_and_spares_another_cluster(rig, tmp_path):
    before = machine_state()
    with Cluster(tmp_path / "cluster") as cluster:
        assert machine_state() == before
        networks = {
            output(cluster, ["readlink", "/proc/self/ns/net"], node=node)
            for node in [None, *cluster.nodes]
        }
        assert len(networks & networks_in_use()) == 3
        output(cluster, ["sbatch", "--output=/dev/null", "--wrap=sleep 60"])
        wait_for(lambda: cluster.processes("node1"), "the job to start")
    assert not networks & networks_in_use()
    assert machine_state() == before
    assert not list(tmp_path.iterdir())
    assert output(rig, ["srun", "--nodelist=node1", "hostname"]) == "node1"


def test_a_failed_start_says_why_and_leaves_nothing_behind(tmp_path, monkeypatch):
    cluster = Cluster(tmp_path / "cluster")
    networks = set()

    def note_networks_and_read_logs():
        for node in [None, *cluster.nodes]:
            networks.add(output(cluster, ["readlink", "/proc/self/ns/net"], node=node))
        return Cluster.logs(cluster)

    monkeypatch.setattr(cluster, "logs", note_networks_and_read_logs)
    monkeypatch.setattr(cluster_config, "_SSHD", "NoSuchOption yes\n")
    with pytest.raises(RigError, match="sshd on node1 exited") as failure:
        cluster.start()
    assert "NoSuchOption" in failure.value.__notes__[0]
    assert len(networks) == 3
    assert not networks & networks_in_use()
    assert not list(tmp_path.iterdir())


def test_a_folder_with_other_files_is_neither_used_nor_removed(tmp_path):
    (tmp_path / "precious").touch()
    cluster = Cluster(tmp_path)
    with pytest.raises(RigError, match="not empty"):
        cluster.start()
    cluster.stop()
    assert (tmp_path / "precious").exists()
