"""Builds and imports the NCCL variant. It needs no GPU, and runs nothing on one."""

import shutil
import subprocess

import pytest

from tests.fixtures.horovod.environments import Environment
from tests.rigs.product import CHECKOUT

CONSTRAINTS = CHECKOUT / "constraints.txt"
TOOLKIT = ["cuda-version=12.9", "cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cudart-static"]


@pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba fetches the CUDA toolkit")
def test_the_nccl_variant_builds_and_imports_without_a_gpu(tmp_path):
    toolkit = tmp_path / "cuda"
    create = ["micromamba", "create", "--quiet", "--yes", "--prefix", toolkit]
    subprocess.run([*create, "--override-channels", "-c", "conda-forge", *TOOLKIT], check=True)
    environment = Environment(tmp_path / "a venv", without=("nvidia",))
    pip = [environment.python, "-m", "pip", "install", "--quiet", "--constraint", CONSTRAINTS]
    subprocess.run([*pip, "nvidia-nccl-cu12"], check=True)

    setup = "install.setup(print, gpu=True, cuda_arch=[80, 90])"
    output = environment.run(setup, HOROVOD_CUDA_HOME=str(toolkit))
    assert "is set up: it passed a 2-rank all-reduce" in output, output

    # Compute nodes need not have the toolkit.
    shutil.rmtree(toolkit)
    assert "already set up" in environment.run("install.setup(print)")
    built = (
        "import horovod.tensorflow as hvd; print('NCCL', bool(hvd.nccl_built()), hvd.cuda_built())"
    )
    assert "NCCL True True" in environment.run(built)
