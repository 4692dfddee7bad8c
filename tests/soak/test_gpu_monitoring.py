"""On the stand-in for NVML: TensorFlow's choice of a device, and jobs killed or requeued."""

import os
from contextlib import suppress

import psutil
import pytest

from tests.ranks.test_gpu_monitoring import recorded, stop, train
from tests.rigs import null_gpu, null_nvml
from tests.rigs.null_nvml import uuid
from tests.rigs.product import Run, finish, ringleader, until, write_config
from tests.rigs.slurm_jobs import NOISY, Login, log, warn
from tests.slurm.conftest import new_cluster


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


def test_a_requeued_job_on_two_nodes_has_all_its_energy_and_ends(tmp_path, tmp_path_factory):
    host = null_nvml.Host(null_nvml.build(tmp_path), tmp_path / "nvml")
    host.set(0, uuid(1), percent=90, mebibytes=64, watts=600)
    host.set(1, uuid(2), percent=4, mebibytes=64, watts=70)
    with new_cluster(tmp_path_factory) as cluster:
        login = Login(cluster, tmp_path / "home", **NOISY)
        run, variables = login.run("requeued"), host.variables(taken="12") | {"PACE": "0.5"}
        job = login.sbatch(run, "--nodes", 2, env=variables)
        until(lambda: "mostly idle" in log(run), "the warning")
        warn(login, job)
        login.until_requeued(job)
        first = login.status(run)["gpus"]
        assert first["energy_complete"] and first["count"] == 2
        cluster.hurry(job)
        until(lambda: sum(bool(x["utilization"]) for x in recorded(run)) == 4, "the second's")
        login.ringleader("stop", run).expect(0)
        login.finish(job)
        both = login.status(run)["gpus"]
    found = [(x["host"], x["uuid"], x["utilization"]) for x in both["devices"]]
    assert found == [("node1", uuid(1), 0.9), ("node2", uuid(2), 0.04)]
    assert both["energy_complete"] and both["energy_joules"] > first["energy_joules"]
    assert both["energy_joules"] == pytest.approx(sum(x["energy_joules"] for x in recorded(run)))
