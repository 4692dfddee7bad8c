"""TensorFlow's own choice of a device, from the null GPU's CUDA to the stand-in for NVML."""

import json
import os
from contextlib import suppress

import psutil

from tests.rigs import null_gpu, null_nvml
from tests.rigs.null_nvml import uuid
from tests.rigs.product import Run, finish, start, until, write_config


def test_the_gpu_that_tensorflow_takes_is_recorded_and_a_killed_job_keeps_that(
    tmp_path, tmp_path_factory
):
    cuda = null_gpu.build(tmp_path_factory.mktemp("cuda"))
    host = null_nvml.Host(library := null_nvml.build(tmp_path), tmp_path / "nvml")
    host.set(0, uuid(9), percent=55, mebibytes=9, watts=9000)
    host.set(1, "GPU-01010101-0101-0101-0101-010101010101", percent=90, mebibytes=64, watts=600)
    variables = cuda | {
        "LD_LIBRARY_PATH": os.pathsep.join([str(library), cuda["LD_LIBRARY_PATH"]]),
        "NULL_NVML": str(host.folder),
    }
    never = 10**8
    settings = {"train": {"batch_size": 16, "length": never}, "validate": {"every": never}}
    config = write_config(tmp_path, tolerate={"non_finite_steps": never}, **settings)
    run = Run(tmp_path / "run")
    process = start("run", config, "-n", 1, "--run-dir", run, env=variables)

    def has_utilisation():
        paths = run.path.glob("logs/launches/*/gpus/rank-0.json")
        return any(json.loads(x.read_text())["gpus"][0]["utilization"] for x in paths)

    until(has_utilisation, "a record of training", process)
    processes = run.processes()
    for each in processes:  # or a guard would see its mpirun die, and save
        each.suspend()
    for each in processes:
        with suppress(psutil.NoSuchProcess):
            each.kill()
    finish(process)
    gpus = run.status()["gpus"]
    assert (gpus["count"], gpus["utilization"], gpus["memory_bytes"]) == (1, 0.9, 64 << 20)
    assert gpus["energy_joules"] and not gpus["energy_complete"]
