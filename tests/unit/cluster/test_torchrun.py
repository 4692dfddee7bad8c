"""Which programs get torchrun's variables, and which need no Horovod."""

import os
import shlex
import socket

import pytest

from ringleader.cluster.guard.failures import as_failure
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.program import torchrun
from ringleader.cluster.program.source import ProgramSource
from ringleader.cluster.run.folder import RunFolder
from ringleader.launcher.backends.checks import uses_own_horovod
from ringleader.launcher.jobs.job import training_job
from tests.rigs.product import write_config

ADDRESS = {"MASTER_ADDR", "MASTER_PORT"}
ALL = {"RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"} | ADDRESS
FILES = {
    "ddp.py": "import os, torch.distributed as dist  # was: import horovod\nfrom tools import data",
    "tools/data.py": "import numpy",
    "tools/__init__.py": "",
    "tools/ring.py": "try:\n    import horovod.tensorflow as hvd\nexcept ImportError: pass",
    "hvd.py": "import torch\nfrom tools import (\n    data,\n    ring,\n)\nRANK = 0\nf'{RANK}'",
    "mpi.py": "from mpi4py import MPI\nimport webdataset",
    "either.py": "import torch, horovod.torch\ntorch.distributed.init_process_group('gloo')",
    "tf.py": "import torch.utils.data\nfrom horovod import tensorflow as hvd",
    "tuning.py": "from transformers import Trainer",
    "logged.py": "from mpi4py import MPI\nfrom accelerate import Accelerator",
    "both.sh": "python ddp.py --prepare && torchrun --standalone ddp.py",
    "light.py": "import lightning as L",
    "go.sh": '#!/bin/sh\n# torchrun ddp.py\npip install deepspeed -q\npython "$HERE/ddp.py"',
    "hvd.sh": "python -m hvd",
    "launch.sh": "torchrun \\\n  --nproc-per-node 4 ddp.py",
}


@pytest.fixture
def given(tmp_path, monkeypatch):
    """What a rank finds, of `size` that are all on one host."""
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def variables(command, rank=0, size=2, **own):
        place = {"RANK": rank, "SIZE": size, "LOCAL_RANK": rank, "LOCAL_SIZE": size}
        environment = {f"OMPI_COMM_WORLD_{name}": str(x) for name, x in place.items()}
        monkeypatch.setattr(os, "environ", environment | {"RINGLEADER_LAUNCH": "a.1"} | own)
        monkeypatch.setattr(torchrun.Started.read.__func__, "__defaults__", (os.environ,))
        source = ProgramSource.read(shlex.split(command), [tmp_path])
        torchrun.set_variables(source, RunFolder(tmp_path / "run"), patience=0.05)
        return {name: os.environ[name] for name in ALL & os.environ.keys()}

    return variables


@pytest.mark.parametrize(
    ("command", "names", "horovod"),
    [
        ("python ddp.py", ALL, False),
        ("python -m ddp --strategy deepspeed --epochs 3", ALL, False),
        ("python ddp.py --launcher torchrun --epochs 3", ALL, False),
        ("python ddp.py out/deepspeed --epochs 3", ALL, False),
        ("python -c 'import os; import jax'", ALL, False),
        ("sh go.sh", ALL, False),
        ("python either.py", ALL, False),
        ("python light.py", ALL, False),
        ("python -m unknown", ALL, True),
        ("python hvd.py", set(), True),
        ("bash hvd.sh", set(), True),
        ("python mpi.py", set(), True),
        ("python tf.py", set(), True),
        ("torchrun --standalone ddp.py", ADDRESS, False),
        ("python -m torch.distributed.run ddp.py", ADDRESS, False),
        ("accelerate launch ddp.py", ADDRESS, False),
        ("/opt/bin/deepspeed ddp.py", ADDRESS, False),
        ("sh launch.sh", ADDRESS, False),
        ("sh both.sh", ADDRESS, False),
    ],
)
def test_a_program_gets_what_it_can_use(given, tmp_path, monkeypatch, command, names, horovod):
    monkeypatch.chdir(tmp_path)
    config = write_config(tmp_path, task="script", command=shlex.split(command))
    assert uses_own_horovod(training_job(str(config), [], None)) == horovod
    assert given(command).keys() == names


def test_lightning_alone_is_left_to_start_its_own_workers(given):
    assert given("python light.py", size=1) == {}
    assert given("python ddp.py", size=1).keys() == ALL


@pytest.mark.parametrize(("devices", "local"), [("1", None), ("0,1", "0"), ("", "0"), ("-1", "0")])
def test_a_rank_that_sees_only_its_own_gpu_gets_no_local_rank(given, capsys, devices, local):
    found = given("python ddp.py", CUDA_VISIBLE_DEVICES=devices)
    assert (found.get("LOCAL_RANK"), found["RANK"]) == (local, "0")
    assert ("LOCAL_RANK is not set" in capsys.readouterr().err) == (local is None)


@pytest.mark.parametrize(
    ("command", "own", "words"),
    [
        ("python tuning.py", {"CUDA_VISIBLE_DEVICES": "1"}, "LOCAL_RANK is not set"),
        ("torchrun --standalone ddp.py", {}, "start one rank on each node"),
        ("python logged.py", {}, "may train alone"),
    ],
)
def test_ranks_that_would_each_train_alone_are_warned(given, capsys, command, own, words):
    given(command, size=1, **own)
    assert capsys.readouterr().err == ""
    given(command, **own)
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(("command", "size"), [("python ddp.py", "2"), ("python hvd.py", None)])
def test_a_job_that_a_program_starts_does_not_take_over_its_place(given, command, size):
    given("sh go.sh", size=1)
    inherited = {name: x for name, x in os.environ.items() if not name.startswith("OMPI_")}
    found = given(command, **inherited | {"MASTER_PORT": "1234"})
    assert (found.get("WORLD_SIZE"), found["MASTER_PORT"]) == (size, "1234")


def test_a_users_values_stay_and_reach_the_other_ranks(given, capsys):
    given("python ddp.py", MASTER_PORT="1234")
    found = given("python ddp.py", rank=1, WORLD_SIZE="1")
    assert (found["MASTER_PORT"], found["WORLD_SIZE"], found["RANK"]) == ("1234", "1", "1")
    assert "your WORLD_SIZE=1 stays, although this rank's would be 2" in capsys.readouterr().err


def test_a_rank_does_not_wait_for_rank_0_for_ever(given):
    with pytest.raises(TimeoutError, match="rank 0 has not written"):
        given("python ddp.py", rank=1)


def test_a_port_is_neither_in_use_nor_promised_to_another_job(given, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        with socket.create_server(("127.0.0.1", 0)) as free:
            ports = [taken.getsockname()[1], free.getsockname()[1]]
        monkeypatch.setattr(torchrun, "_PORTS", ports)
        assert given("python ddp.py")["MASTER_PORT"] == str(ports[1])
        with pytest.raises(OSError, match="set MASTER_PORT"):
            given("python ddp.py")


@pytest.mark.parametrize(
    ("text", "role"),
    [
        ("[gloo/transport/tcp/pair.cc:547] Connection closed by peer [10.0.0.2]:5041", "victim"),
        ("the data server: Connection closed by peer", "culprit"),
    ],
)
def test_a_rank_that_gloo_brings_down_is_not_blamed(text, role):
    assert as_failure(RuntimeError(text), Heartbeat(), in_script=True).role == role
