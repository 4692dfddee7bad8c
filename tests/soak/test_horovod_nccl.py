"""The NCCL variant, built from NVIDIA's wheels alone. Nothing here runs on a GPU."""

import os
import shutil
import subprocess

import pytest

from ringleader.launcher.setup import cache
from tests.fixtures.horovod.environments import Environment
from tests.rigs import null_gpu
from tests.rigs.null_gpu import steps
from tests.rigs.product import CHECKOUT, FIXTURES, bare_mpirun, ringleader

WHEELS = [
    f"nvidia-{name}-cu12"
    for name in ("cuda-runtime", "cuda-nvcc", "cuda-cccl", "cuda-nvrtc", "nccl")
]
AVERAGING = """
import horovod.tensorflow as hvd, tensorflow as tf
from tests.rigs.null_gpu import Meters
hvd.init()
tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[hvd.rank()], "GPU")
for dtype in ("float16", "float32", "float64", "int64"):
    for count in (1, 2):
        tensors = [tf.Variable(tf.ones(64, dtype)).read_value() for _ in range(count)]
        start = Meters().read()
        hvd.grouped_allreduce(tensors, op=hvd.Sum, postscale_factor=0.5, device_dense="GPU:0")
        used = Meters().since(start)
        if hvd.rank() == 0:
            print("launched", used["all_reduces"], used["launches"] - used["all_reduces"])
"""


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """A host with a driver that lists a GPU, and no toolkit."""
    folder = tmp_path_factory.mktemp("nccl")
    environment = Environment(folder / "a venv", without=("nvidia",))
    pip = [environment.python, "-m", "pip", "install", "--quiet", "--no-deps"]
    subprocess.run([*pip, "--constraint", CHECKOUT / "constraints.txt", *WHEELS], check=True)
    (listing := environment.python.with_name("nvidia-smi")).write_text(
        "#!/bin/sh\necho GPU 0: H100"
    )
    listing.chmod(0o755)
    path = [x for x in os.environ["PATH"].split(os.pathsep) if not shutil.which("nvcc", path=x)]
    variables = {
        "PATH": os.pathsep.join([str(listing.parent), *path]),
        "HOROVOD_CUDA_HOME": "/none",
    }
    environment.variables["XDG_CACHE_HOME"] = str(cache.folder().parents[1])
    output = environment.run("install.setup(print)", **variables)
    assert "is set up: it passed a 2-rank all-reduce" in output, output
    return environment


@pytest.fixture(scope="module")
def two_gpus(tmp_path_factory):
    variables = null_gpu.build(tmp_path_factory.mktemp("null-gpu"))
    return variables | {"NULL_GPUS": "2", "CUDA_VISIBLE_DEVICES": "0,1"}


def test_it_imports_without_a_driver_and_outlives_a_setup_on_the_login_node(environment):
    assert "already set up" in environment.run("install.setup(print)")
    built = (
        "import horovod.tensorflow as hvd; print('NCCL', hvd.nccl_built() > 0, hvd.cuda_built())"
    )
    assert "NCCL True True" in environment.run(built)


def test_its_kernels_are_found_and_launched_on_the_null_gpu(environment, two_gpus):
    options = {"program": environment.python, "prefix": bare_mpirun(2), "cwd": CHECKOUT}
    said = ringleader("-c", AVERAGING, env=two_gpus, **options).expect(0).stdout
    launches = [line.split()[1:] for line in said.splitlines() if line.startswith("launched")]
    # One tensor is scaled in place. Two are copied into a buffer, and scaled on their way out.
    assert launches == [["1", "1"], ["1", "2"]] * 4


def test_with_horovod_between_two_ranks_a_step_still_does_not_wait(environment, two_gpus, tmp_path):
    task = (f"task={FIXTURES / 'on_gpu.py'}:Convolving", "validate.metric=loss")
    plan = {"two": {"source": ["quickstart", *task, "train.clip_norm=1"], "ranks": 2}}
    found = steps.take(two_gpus, tmp_path, plan, environment.python, bare_mpirun(2))["two"]
    assert (found["xla"], found["step"]["all_reduces"], found["step"]["waits"]) == (True, 1, 0)
    assert found["step"]["bytes_to_host"] < 1000
    assert found["queued_kernels"] > found["step"]["launches"] / 2


def test_a_step_stays_compiled_around_the_gather_of_a_whole_batch(environment, two_gpus, tmp_path):
    task = (f"task={FIXTURES / 'coupled.py'}:Moco", "validate.metric=loss", "train.batch_size=16")
    plan = {"two": {"source": ["quickstart", *task], "ranks": 2}}
    found = steps.take(two_gpus, tmp_path, plan, environment.python, bare_mpirun(2))["two"]
    assert (found["xla"], found["fusion"], found["step"]["waits"]) == (True, [True, True], 0)
