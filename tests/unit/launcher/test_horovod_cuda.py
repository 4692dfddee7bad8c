"""Choosing the GPU build. The parts here are empty files; tests/soak compiles."""

import os
import re
import sys
from importlib.metadata import requires

import pytest

from ringleader.configs.errors import UsageError
from ringleader.launcher.setup import cuda
from ringleader.launcher.setup.installed import Label
from ringleader.launcher.setup.procedure import Procedure
from tests.rigs.product import CHECKOUT, ringleader

WHEELS = {
    "cuda_runtime": ["include/cuda_runtime.h", "lib/libcudart.so.12"],
    "cuda_nvcc": ["include/crt/host_config.h"],
    "cuda_cccl": ["include/nv/target"],
    "cuda_nvrtc": ["lib/libnvrtc.so.12"],
    "nccl": ["include/nccl.h", "lib/libnccl.so.2"],
}


def write(file, text=""):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(0o755)


@pytest.fixture
def host(tmp_path, monkeypatch):
    def equip(gpus=0, wheels=WHEELS, toolkit=None):
        """`toolkit` is the folder, within one, that holds include/ and lib/."""
        write(tmp_path / "bin/nvidia-smi", "#!/bin/sh\n" + "echo GPU 0: H100\n" * gpus)
        for wheel, files in WHEELS.items():
            places = [f"site/nvidia/{wheel}"] * (wheel in wheels)
            for place in places + [f"cuda/{toolkit}"] * (toolkit is not None):
                for file in files:
                    write(tmp_path / place / file)

    write(tmp_path / "site/nvidia/__init__.py")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.delitem(sys.modules, "nvidia", raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("HOROVOD_CUDA_HOME", str(tmp_path / "cuda"))
    return equip


def is_for_gpus(gpu=None, label=None, say=print):
    return Procedure(say, None, False, gpu).is_for_gpus(label)


def test_a_driver_and_the_wheels_are_enough_for_the_gpu_build(host):
    host(gpus=2)
    assert is_for_gpus() and not is_for_gpus(gpu=False)


def test_without_a_gpu_it_must_be_asked_for_and_is_then_kept(host):
    host()
    assert not is_for_gpus()
    assert is_for_gpus(gpu=True) and is_for_gpus(label=Label("p", "k", True))


@pytest.mark.parametrize("lacking", WHEELS)
def test_a_missing_part_gives_the_cpu_build_and_names_the_extra(host, lacking):
    host(gpus=1, wheels=WHEELS.keys() - {lacking})
    said = []
    assert not is_for_gpus(say=said.append)
    assert WHEELS[lacking][-1].partition("/")[2] in said[0] and "`cuda` extra" in said[0]


@pytest.mark.parametrize("layout", [".", "targets/x86_64-linux"])
def test_a_toolkit_serves_where_there_are_no_wheels(host, tmp_path, layout):
    host(wheels=(), toolkit=layout)
    assert cuda.find().runtime == tmp_path / "cuda" / layout / "lib/libcudart.so.12"


def test_the_wheels_come_first_since_tensorflow_loads_those(host, tmp_path):
    host(toolkit=".")
    assert f"{tmp_path}/cuda" not in repr(cuda.find())


def test_a_toolkit_of_another_major_version_does_not_serve(host, tmp_path):
    host(wheels=(), toolkit=".")
    (tmp_path / "cuda/lib/libcudart.so.12").rename(tmp_path / "cuda/lib/libcudart.so.13")
    with pytest.raises(UsageError, match=r"libcudart\.so\.12"):
        cuda.find()


def test_an_architecture_contradicts_a_cpu_build():
    result = ringleader("setup", "--cpu", "--cuda-arch", "80").expect(2)
    assert "--cuda-arch is for a GPU build" in result.stderr


def test_every_one_of_nvidias_wheels_that_tensorflow_asks_for_is_pinned():
    asked = {re.match(r"[\w-]+", line)[0] for line in requires("tensorflow") if "and-cuda" in line}
    pinned = re.findall(r"^([\w-]+)==", (CHECKOUT / "constraints.txt").read_text(), re.MULTILINE)
    assert len(asked) > 10 and asked <= set(pinned)
