"""Choosing the GPU build. The toolkits here only answer questions; tests/soak compiles."""

import os

import pytest

from ringleader.configs.errors import UsageError
from ringleader.launcher.horovod import cuda, install
from ringleader.launcher.horovod.installed import Label
from ringleader.launcher.horovod.procedure import Procedure


def write(file, text=""):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(0o755)


@pytest.fixture
def host(tmp_path, monkeypatch):
    def equip(gpus=(), release="12.9", headers="include"):
        listing = "".join(f"echo {gpu}\n" for gpu in gpus) or "exit 9\n"
        write(tmp_path / "bin/nvidia-smi", f"#!/bin/sh\n{listing}")
        banner = f"Cuda compilation tools, release {release}, sm_80 sm_90"
        write(tmp_path / "cuda/bin/nvcc", f"#!/bin/sh\necho {banner}\n")
        write(tmp_path / "cuda" / headers / "cuda_runtime.h")
        write(tmp_path / "nccl/include/nccl.h")
        write(tmp_path / "nccl/lib/libnccl.so.2")

    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("HOROVOD_CUDA_HOME", str(tmp_path / "cuda"))
    monkeypatch.setenv("HOROVOD_NCCL_HOME", str(tmp_path / "nccl"))
    return equip


def chosen(gpu=None, label=None, say=print):
    return Procedure(say, None, False, gpu, ()).architectures(label)


def test_a_toolkit_without_a_gpu_gives_the_cpu_build(host):
    host()
    assert chosen() == ()


def test_gpus_with_a_toolkit_give_a_build_for_each_kind(host):
    host(gpus=["9.0", "8.0", "8.0"])
    assert chosen() == (80, 90)
    assert chosen(gpu=False) == ()


def test_a_gpu_with_the_wrong_toolkit_gives_the_cpu_build_and_a_warning(host):
    host(gpus=["9.0"], release="13.0")
    said = []
    assert chosen(say=said.append) == ()
    assert "TensorFlow is built for CUDA 12" in said[0]
    assert "is CUDA 13.0" in said[0]


def test_a_plain_setup_on_the_login_node_keeps_the_gpu_build(host):
    host()
    assert chosen(label=Label("p", "k", (80,))) == (80,)


def test_a_gpu_build_without_a_gpu_needs_the_architecture(host):
    host()
    with pytest.raises(UsageError, match="--cuda-arch 80,90"):
        chosen(gpu=True)


def test_an_architecture_contradicts_a_cpu_build():
    with pytest.raises(UsageError, match="--cuda-arch is for a GPU build"):
        install.setup(print, gpu=False, cuda_arch=[80])


def test_an_unknown_architecture_is_refused_with_the_known_ones(host):
    host()
    with pytest.raises(UsageError, match="architecture 8; --cuda-arch takes 80, 90"):
        cuda.find([8])


def test_missing_nccl_names_the_extra(host, tmp_path):
    host()
    (tmp_path / "nccl/lib/libnccl.so.2").unlink()
    with pytest.raises(UsageError, match="`cuda` extra"):
        cuda.find([80])


def test_a_conventional_toolkit_is_used_where_it_is(host, tmp_path):
    host()
    assert cuda.conventional_layout(tmp_path / "cuda", tmp_path / "new") == tmp_path / "cuda"


def test_a_conda_toolkit_is_rearranged(host, tmp_path):
    host(headers="targets/x86_64-linux/include")
    arranged = cuda.conventional_layout(cuda.find([80]).toolkit, tmp_path / "new")
    assert (arranged / "include/cuda_runtime.h").is_file()
    assert (arranged / "bin/nvcc.profile").is_file()
