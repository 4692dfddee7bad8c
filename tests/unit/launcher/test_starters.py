"""Choosing where ranks start, and the commands that start them."""

import os
import shlex
import subprocess

import pytest

from ringleader.configs.errors import UsageError
from ringleader.launcher import gpus
from ringleader.launcher.starters import mpi, pmi
from ringleader.launcher.starters.allocation import InAllocation, NodeShare, read_nodes
from ringleader.launcher.starters.choice import Starter, ThisHost, choose_starter
from ringleader.launcher.starters.ssh import forwarded_names
from ringleader.launcher.target import Flags

TWO_GPUS = "GPU 0: A100 (UUID: GPU-a)\nGPU 1: A100 (UUID: GPU-b)\n"


@pytest.fixture(autouse=True)
def _outside_slurm(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("SLURM_", "CUDA_", "NCCL_"))]:
        monkeypatch.delenv(name)


def test_resume_arrives_at_the_same_ranks_without_the_host_file(tmp_path):
    (tmp_path / "hosts").write_text("a\nb\n")
    starter = choose_starter(5, None, str(tmp_path / "hosts"))
    assert starter.destination.slots == {"a": 3, "b": 2}
    assert choose_starter(None, starter.options()["hosts"], None) == starter


def test_more_ranks_than_the_stated_slots_are_refused():
    with pytest.raises(UsageError, match="5 ranks, but the hosts have 4 slots"):
        choose_starter(5, "a:2,b:2", None)


def test_hosts_may_be_named_only_one_way():
    with pytest.raises(UsageError, match="give one of them"):
        choose_starter(None, "a", "hosts")


def test_this_host_alone_needs_no_ssh():
    assert choose_starter(None, "localhost:2,127.0.0.1", None).destination == ThisHost(3)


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
        "g01": NodeShare(12, 3),
        "g02": NodeShare(12, 3),
        "g07": NodeShare(1, 1),
        "c1": NodeShare(2, 0),
    }


@pytest.mark.parametrize(("version", "starter_too"), [("4.1.4", True), ("5.0.11", False)])
def test_open_mpi_5s_starter_is_not_confined_to_loopback(monkeypatch, version, starter_too):
    use_mpirun(monkeypatch, version=f"mpirun (Open MPI) {version}")
    for interface in (None, "lo"):
        assert ("oob_tcp_if_include" in here(network_interface=interface)) == starter_too
    assert "--mca oob_tcp_if_include eth0" in here(network_interface="eth0")


def use_mpirun(monkeypatch, open_mpi=True, version="4.1.4"):
    monkeypatch.setattr(mpi, "find_mpirun", lambda: mpi.Mpirun("/opt/mpirun", open_mpi, version))


def here(**flags):
    return shlex.join(Starter(ThisHost(2), Flags(**flags)).command())


def test_the_users_options_replace_ours_and_stay_text(monkeypatch):
    use_mpirun(monkeypatch)
    theirs = "-bind-to core -mca pml ucx --gmca btl_tcp_if_include ib1 -x 'A=$B c'"
    command = here(mpi_args=theirs, network_interface="ib0")
    assert command.endswith(f"{theirs} env NCCL_SOCKET_IFNAME=ib0 GLOO_SOCKET_IFNAME=ib0")
    assert [command.count(name) for name in ("bind-to", "pml", "btl_tcp_if_include")] == [1, 1, 1]


def test_hydra_gets_its_own_options(monkeypatch):
    use_mpirun(monkeypatch, open_mpi=False)
    assert here(network_interface="ib0") == (
        "/opt/mpirun -np 2 -launcher fork -hosts localhost -iface ib0 "
        "env NCCL_SOCKET_IFNAME=ib0 GLOO_SOCKET_IFNAME=ib0"
    )


@pytest.fixture
def allocation_with_gpus(monkeypatch):
    monkeypatch.setenv("SLURM_GPUS", "4")
    monkeypatch.setattr(pmi, "offer", lambda **_: pmi.Offer(["pmix", "pmi2"]))
    return InAllocation(dict.fromkeys(("a", "b"), NodeShare(cpus=8, gpus=2)), None)


def test_under_srun_the_network_interface_reaches_ranks_as_variables(
    allocation_with_gpus, tmp_path
):
    srun = tmp_path / "srun"
    srun.write_text('#!/bin/sh\nwhile [ "${1#--*=}" != "$1" ]; do shift; done\nexec "$@"\n')
    srun.chmod(0o755)
    starter = Starter(allocation_with_gpus, Flags(network_interface="ib0"))
    names = ["OMPI_MCA_btl_tcp_if_include", "NCCL_SOCKET_IFNAME", "SLURM_GPUS"]
    path = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    seen = subprocess.check_output([*starter.command(), "printenv", *names], env=path, text=True)
    assert starter.uses_srun and seen.split() == ["ib0", "ib0", "4"]


def test_under_srun_mpiruns_arguments_are_refused(allocation_with_gpus):
    with pytest.raises(UsageError, match="--mpi-args is for mpirun"):
        Starter(allocation_with_gpus, Flags(mpi_args="--mca pml ob1")).check(None)
