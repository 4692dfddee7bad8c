"""The recorded figures against nvidia-smi's, which a second process samples meanwhile."""

import statistics
import subprocess
import time

import pytest

from tests.rigs.product import Run, finish, ringleader, start, until, write_config

FIELDS = "uuid,utilization.gpu,memory.used,power.draw"


def nvidia_smi(*query):
    text = subprocess.check_output(["nvidia-smi", *query, "--format=csv,noheader,nounits"])
    return [line.split(", ") for line in text.decode().splitlines()]


def test_the_figures_are_those_of_nvidia_smi_for_the_gpu_that_the_rank_took(tmp_path):
    """It needs a whole GPU, from Volta on, that nothing else uses."""
    uuid = nvidia_smi("--query-gpu=uuid")[-1][0]  # CUDA will call it GPU 0
    never = 10**8
    config = write_config(
        tmp_path,
        "on_gpu.py:Convolving",
        params={"depth": 2, "width": 256},
        train={"batch_size": 48, "length": never},
        validate={"every": never},
    )
    run, visible = Run(tmp_path / "run"), {"CUDA_VISIBLE_DEVICES": uuid}
    process = start("run", config, "-n", 1, "--run-dir", run, env=visible)
    whole, training = [], []

    def sampled_enough():
        (row,) = nvidia_smi(f"--id={uuid}", f"--query-gpu={FIELDS}")
        if float(row[2]) > 100:  # the rank has taken it
            whole.append([*map(float, row[1:])])
            training.extend(whole[-1:] if run.logged_step() else ())
        time.sleep(0.25)
        return len(training) > 120

    until(sampled_enough, "half a minute of training", process)
    ringleader("stop", run).expect(0)
    finish(process).expect(130)

    (gpu,) = run.status()["gpus"]["devices"]
    assert gpu["uuid"] == uuid
    assert gpu["utilization"] * 100 == pytest.approx(
        statistics.fmean(x[0] for x in training), abs=10
    )
    assert gpu["memory_bytes"] / 2**20 == pytest.approx(max(x[1] for x in whole), rel=0.1)
    assert gpu["watts"] == pytest.approx(statistics.fmean(x[2] for x in whole), rel=0.2)
