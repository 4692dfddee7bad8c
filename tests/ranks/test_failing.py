"""A failure has one verdict, and leaves neither a process nor a bad checkpoint behind."""

import os
import subprocess
import sys

import numpy as np

from tests.rigs.product import Run, bare_mpirun, ringleader, write_config

AFTER = 10
TIMEOUT = 6


def configure(folder, restarts=0, task="Faulty", **settings):
    settings = {
        "train": {"batch_size": 16, "length": 40},
        "params": {"validation": 0, "test": 0},
        "checkpoint": {"every": 4},
        "watchdog": {"timeout": f"{TIMEOUT} s"},
        "resources": {"max_restarts": restarts},
    } | settings
    return write_config(folder, f"faults.py:{task}", **settings), Run(folder / "run")


def fail(folder, fault, ranks=2, restarts=0, env=None):
    config, run = configure(folder, restarts)
    env = {"FAULT": fault, **(env or {})}
    result = ringleader("run", config, "-n", ranks, "--run-dir", run, env=env)
    return run, result, verdict(run, result)


def verdict(run, result):
    result.expect(1)
    status = run.status()
    failure = status["failure"]
    assert status["state"] == "failed"
    assert result.stderr.count("failed (") == 1, result.stderr
    assert f"rank {failure['rank']} on {failure['host']} at step {failure['step']}" in result.stderr
    assert failure["host"] == os.uname().nodename
    assert not run.processes()
    return failure


def assert_checkpoints_are_from_before_the_fault(run, steps):
    assert run.steps() == steps
    assert all(np.isfinite(array).all() for array in run.tensors("").values())
    assert len(list((run.path / "checkpoints").iterdir())) == 2


def test_a_rank_that_raises_is_named_with_its_traceback_and_not_restarted(tmp_path):
    run, result, failure = fail(tmp_path, "raise 1", restarts=2)
    assert (failure["kind"], failure["rank"]) == ("error", 1)
    assert AFTER <= failure["step"] <= AFTER + 5  # the input is read ahead
    assert "KeyError: 'no such recording'" in failure["cause"]
    assert "in read_example" in failure["details"]
    assert "in read_example" in result.stderr
    assert run.status()["attempts"] == 1
    assert run.steps()[-1] == failure["step"]


def test_a_rank_that_exits_early_with_code_0_fails_the_job_without_a_launcher_too(
    tmp_path, numpy_ranks
):
    config, run = configure(tmp_path)
    arguments = ("-m", "ringleader.trainer", config, "--run-dir", run)
    prefix, fault = bare_mpirun(2), numpy_ranks | {"FAULT": "exit 1"}
    failure = verdict(run, ringleader(*arguments, program=sys.executable, prefix=prefix, env=fault))
    assert (failure["kind"], failure["rank"], failure["step"]) == ("exit", 1, AFTER)
    assert "code 0" in failure["cause"]


def test_a_rank_that_runs_out_of_memory_is_named(tmp_path):
    _, _, failure = fail(tmp_path, "memory 0", ranks=1)
    assert (failure["kind"], failure["rank"]) == ("out_of_memory", 0)


def test_a_rank_that_is_killed_again_and_again_is_restarted_only_as_often_as_allowed(
    tmp_path, numpy_ranks
):
    config, run = configure(tmp_path, restarts=1)
    env = numpy_ranks | {"FAULT": "SIGKILL 1"}
    result = ringleader("run", config, "-n", 2, "--run-dir", run, env=env)
    status = run.status()
    assert (result.code, status["attempts"]) == (1, 2)
    assert "max_restarts (1) is used up" in result.stderr
    failure = status["failure"]
    assert (failure["kind"], failure["rank"], failure["step"]) == ("killed", 1, AFTER)
    assert not run.processes()


def test_a_stopped_rank_0_is_named_with_its_stack(tmp_path, numpy_ranks):
    _, _, failure = fail(tmp_path, "SIGSTOP 0", env=numpy_ranks)
    assert (failure["kind"], failure["rank"], failure["step"]) == ("hang", 0, AFTER)
    assert "loop.py" in failure["details"]


def test_a_rank_that_is_stuck_in_its_input_is_named_with_its_stack(tmp_path):
    run, _, failure = fail(tmp_path, "stuck 1", restarts=2)
    assert (failure["kind"], failure["rank"]) == ("hang", 1)
    assert "reading its input" in failure["cause"]
    assert "read_example" in failure["details"]
    assert run.status()["attempts"] == 1


def test_a_non_finite_loss_on_one_rank_stops_the_run_before_a_save(tmp_path):
    run, _, failure = fail(tmp_path, "nan 1")
    assert (failure["kind"], failure["rank"], failure["step"]) == ("non_finite", 1, AFTER + 1)
    assert_checkpoints_are_from_before_the_fault(run, [8, AFTER])


def test_a_gradient_that_its_sum_overwrites_is_still_traced_to_its_rank(tmp_path):
    config, run = configure(tmp_path, task="OneLargeGradient")
    failure = verdict(run, ringleader("run", config, "-n2", "--run-dir", run))
    assert (failure["rank"], failure["step"]) == (1, AFTER + 1)
    assert "a gradient is not finite on 1 of 2 ranks" in failure["cause"]


def test_replicas_that_drift_apart_stop_the_run_before_a_save(tmp_path):
    run, _, failure = fail(tmp_path, "drift 1")
    assert (failure["kind"], failure["rank"], failure["step"]) == ("drift", 1, 12)
    assert "model/model/dense/bias" in failure["cause"]
    assert "the ranks' weights differ" in failure["rescue"]
    assert_checkpoints_are_from_before_the_fault(run, [4, 8])


def test_long_work_raises_no_alarm_and_a_slow_rank_is_named(tmp_path):
    config, run = configure(
        tmp_path,
        params={"validation": 16 * 14, "test": 0},
        train={"batch_size": 16, "length": 26},
        log={"every": 5},
        validate={"every": 100},
    )
    slowly = {"FAULT": "slow 1", "LONG": str(TIMEOUT + 1), "SCORING_PACE": "0.5"}
    result = ringleader("run", config, "-n", 2, "--run-dir", run, env=slowly).expect(0)
    assert f"rank 1 on {os.uname().nodename} is a straggler" in result.stdout


def test_a_full_disk_is_named_and_harms_no_checkpoint(tmp_path, small_disk, numpy_ranks):
    config, _ = configure(tmp_path, checkpoint={"every": 2, "keep_last": 100})
    run = Run(small_disk / "run")
    result = ringleader(
        "run", config, "-n", 2, "--run-dir", run, env=numpy_ranks | {"WIDTH": "4000"}
    )
    failure = verdict(run, result)
    assert (failure["kind"], failure["rank"]) == ("storage", 0)
    assert "disk is full" in failure["cause"]
    assert len(run.steps()) == len(list((run.path / "checkpoints").iterdir())) >= 2
    for index, checkpoint in enumerate(run.checkpoints()):
        digest = subprocess.check_output(["sha256sum", checkpoint / "state.safetensors"], text=True)
        assert run.manifest(index)["checksums"] == {"state.safetensors": digest.split()[0]}


def test_ranks_that_mpi_does_not_see_are_refused(tmp_path):
    config, run = configure(tmp_path)
    arguments = ("-m", "ringleader.trainer", config, "--run-dir", run)
    prefix, two = bare_mpirun(1), {"RINGLEADER_RANKS": "2"}
    result = ringleader(*arguments, program=sys.executable, prefix=prefix, env=two)
    assert "started as rank 0 of 2, but MPI sees rank 0 of 1" in result.expect(1).stderr
    assert not run.steps()
