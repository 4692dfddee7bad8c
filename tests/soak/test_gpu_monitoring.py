"""On the stand-in for NVML: TensorFlow's own choice of a device, and a job that is killed."""

import os
from contextlib import suppress

import psutil

from tests.ranks.test_gpu_monitoring import recorded, stop, train
from tests.rigs import null_gpu, null_nvml
from tests.rigs.null_nvml import uuid
from tests.rigs.product import Run, finish, ringleader, until, write_config


def test_the_gpu_that_tensorflow_takes_is_the_one_recorded(tmp_path, tmp_path_factory):
    cuda = null_gpu.build(tmp_path_factory.mktemp("cuda"))
    taken = "GPU-01010101-0101-0101-0101-010101010101"
    host = null_nvml.Host(library := null_nvml.build(tmp_path), tmp_path / "nvml")
    host.set(0, uuid(9), percent=55, mebibytes=9, watts=9000)
    host.set(1, taken, percent=90, mebibytes=64, watts=600)
    variables = cuda | {
        "LD_LIBRARY_PATH": os.pathsep.join([str(library), cuda["LD_LIBRARY_PATH"]]),
        "NULL_NVML": str(host.folder),
    }
    config = write_config(tmp_path, train={"batch_size": 16, "length": 3})
    run = Run(tmp_path / "run")
    ringleader("run", config, "-n", 1, "--run-dir", run, env=variables)  # it computes nonsense
    (gpu,) = run.status()["gpus"]["devices"]
    assert (gpu["uuid"], gpu["memory_bytes"]) == (taken, 64 << 20)


def test_a_killed_job_keeps_its_figures_and_the_next_adds_to_its_energy(tmp_path):
    host = null_nvml.Host(null_nvml.build(tmp_path), tmp_path / "nvml")
    host.set(0, uuid(1), percent=90, mebibytes=64, watts=600)
    run, process = train(tmp_path, 1, host.variables(taken="1"))
    until(lambda: any(x["utilization"] for x in recorded(run)), "a record of training", process)
    launcher = psutil.Process(process.pid)
    processes = [launcher, *launcher.children(recursive=True)]
    for each in processes:  # or a guard would see the others die, and have the figures saved
        each.suspend()
    for each in reversed(processes):
        with suppress(psutil.NoSuchProcess):
            each.kill()
    finish(process)
    killed = run.status()["gpus"]
    assert killed["utilization"] == 0.9 and not killed["energy_complete"]

    run, process = train(tmp_path, 1, host.variables(taken="1"))
    until(lambda: sum(bool(x["energy_joules"]) for x in recorded(run)) == 2, "another", process)
    stop(run, process)
    both = run.status()["gpus"]
    second = both["devices"][0]["energy_joules"]
    assert abs(both["energy_joules"] - killed["energy_joules"] - second) < 0.01
