"""Choosing where ranks start, and the commands that start them."""

import os

import pytest

from ringleader.configs.errors import UsageError
from ringleader.launcher import gpus
from ringleader.launcher.jobs import mpi
from ringleader.launcher.local.allocation import Node, read_nodes
from ringleader.launcher.local.horovodrun import Flags
from ringleader.launcher.local.ssh import forwarded_names
from ringleader.launcher.local.starters import ThisHost, choose_starter

TWO_GPUS = "GPU 0: A100 (UUID: GPU-a)\nGPU 1: A100 (UUID: GPU-b)\n"


@pytest.fixture(autouse=True)
def _outside_slurm(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("SLURM_", "CUDA_", "NCCL_"))]:
        monkeypatch.delenv(name)


def test_resume_arrives_at_the_same_ranks_without_the_host_file(tmp_path):
    (tmp_path / "hosts").write_text("a\nb\n")
    starter = choose_starter(5, None, str(tmp_path / "hosts"))
    assert starter.slots == {"a": 3, "b": 2}
    assert choose_starter(None, starter.options()["hosts"], None) == starter


def test_more_ranks_than_the_stated_slots_are_refused():
    with pytest.raises(UsageError, match="5 ranks, but the hosts have 4 slots"):
        choose_starter(5, "a:2,b:2", None)


def test_hosts_may_be_named_only_one_way():
    with pytest.raises(UsageError, match="give one of them"):
        choose_starter(None, "a", "hosts")


def test_this_host_alone_needs_no_ssh():
    assert choose_starter(None, "localhost:2,127.0.0.1", None) == ThisHost(3)


def test_what_describes_this_host_is_not_forwarded():
    kept = ["CUDA_VISIBLE_DEVICES", "HOME_DATA", "LD_LIBRARY_PATH", "NCCL_DEBUG", "PATH"]
    dropped = ["HOSTNAME", "SSH_AUTH_SOCK", "TMPDIR", "SLURM_PROCID", "BASH_FUNC_module%%", "PWD"]
    assert forwarded_names(dict.fromkeys(kept + dropped, "")) == kept


def test_no_value_of_a_variable_is_on_the_command_line(monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hush")
    command = " ".join(choose_starter(None, "a,b", None).command(["RINGLEADER_LAUNCH"]))
    assert "-x API_TOKEN " in command and "-x RINGLEADER_LAUNCH" in command
    assert "hush" not in command


@pytest.mark.parametrize(
    ("visible", "count"), [("", 0), ("-1", 0), ("1", 1), ("0,1,2,3", 2), ("0,x,1", 1), ("GPU-b", 1)]
)
def test_gpus_are_counted_as_cuda_does(monkeypatch, visible, count):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpus.count_visible(TWO_GPUS) == count


def test_this_host_gets_a_rank_for_each_gpu_and_no_more(monkeypatch):
    monkeypatch.setattr(gpus, "gpu_listing", lambda: TWO_GPUS)
    assert choose_starter(None, None, None).ranks == 2
    with pytest.raises(UsageError, match="3 ranks need a GPU each, and this host offers 2"):
        ThisHost(3).check(None)


def test_a_jobs_share_of_each_node_is_read():
    description = """
   NumNodes=4 NumCPUs=27
     Nodes=g[01-02] CPU_IDs=0-7,16-19 Mem=1024 GRES=gpu:a100:3(IDX:0,2-3),nvme:10(CNT:10)
     Nodes=g07 CPU_IDs=0 Mem=1024 GRES=mps:5(IDX:0),gpu:1(IDX:1)
     Nodes=c1 CPU_IDs=0-1 Mem=1024 GRES=
"""
    assert read_nodes(description) == {
        "g01": Node(12, 3),
        "g02": Node(12, 3),
        "g07": Node(1, 1),
        "c1": Node(2, 0),
    }


@pytest.mark.parametrize(("version", "starter_too"), [("4.1.4", True), ("5.0.11", False)])
def test_open_mpi_5s_starter_is_not_confined_to_loopback(version, starter_too):
    mpirun = mpi.Mpirun("/opt/mpirun", True, f"mpirun (Open MPI) {version}")
    assert ("oob_tcp_if_include" in mpi.local_command(mpirun, 2)) == starter_too
    assert ("oob_tcp_if_include" in Flags(network_interface="lo").mpi_words(mpirun)) == starter_too
    assert "oob_tcp_if_include" in Flags(network_interface="eth0").mpi_words(mpirun)
