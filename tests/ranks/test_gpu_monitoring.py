"""Real launches, and NVIDIA's real Python package, on a stand-in for NVML's library."""

import json
import sys

import psutil
import pytest

from ringleader.cluster.processes import is_running
from tests.rigs import null_nvml
from tests.rigs.null_nvml import uuid
from tests.rigs.product import Run, finish, ringleader, start, until, write_config

MIB = 1 << 20


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return null_nvml.build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def host(library, tmp_path):
    """NVML's order is not the ranks', and its first GPU is another job's."""
    host = null_nvml.Host(library, tmp_path / "nvml")
    host.set(0, uuid(9), percent=55, mebibytes=70_000, watts=9000)
    host.set(1, uuid(2), percent=4, mebibytes=2048, watts=70)
    host.set(2, uuid(1), percent=90, mebibytes=30_720, watts=600)
    host.set(3, uuid(3, "MIG"), percent=77, mebibytes=512, watts=9000)
    return host


def train(tmp_path, ranks, variables, length=100_000):
    settings = {"params": {"validation": 0, "test": 0}, "validate": {"every": length}}
    settings["resources"] = {"max_restarts": 0}
    config = write_config(tmp_path, train={"batch_size": 16, "length": length}, **settings)
    run, variables = Run(tmp_path / "run"), variables | {"PACE": "0.05"}
    return run, start("run", config, "-n", ranks, "--run-dir", run, env=variables)


def stop(run, process):
    ringleader("stop", run).expect(0)
    return finish(process).expect(130)


def recorded(run):
    paths = sorted(run.path.glob("logs/launches/*/gpus/rank-*.json"))
    return [gpu for path in paths for gpu in json.loads(path.read_text())["gpus"]]


def test_each_rank_has_its_own_gpu_and_the_idle_one_is_named_once(tmp_path, host):
    run, process = train(tmp_path, 3, host.variables(taken="123"))
    log = run.path / "logs/rank-0.log"
    until(lambda: log.exists() and "mostly idle" in log.read_text(), "the warning", process)
    until(lambda: len(recorded(run)) == 3, "all records", process)
    assert run.status()["gpus"]["energy_complete"] is False
    assert stop(run, process).stdout.count("mostly idle") == 1

    gpus = run.status()["gpus"]
    found = [(x["ranks"], x["uuid"], x["utilization"], x["memory_bytes"]) for x in gpus["devices"]]
    assert found == [
        ([0], uuid(1), 0.9, 30_720 * MIB),
        ([1], uuid(2), 0.04, 2048 * MIB),
        ([2], uuid(3, "MIG"), None, 512 * MIB),
    ]
    busy, idle, instance = gpus["devices"]
    assert 300 < busy["watts"] < 1200 and 35 < idle["watts"] < 140
    assert instance["watts"] is instance["energy_joules"] is None
    assert gpus["energy_joules"] == pytest.approx(busy["energy_joules"] + idle["energy_joules"])

    named = f"the GPU of rank 1 on {idle['host']} ({uuid(2)}) is mostly idle: its utilisation is 4%"
    shown = ringleader("status", run).expect(0).stdout
    ringleader("report", run, "--out", tmp_path / "page.html").expect(0)
    for text in (log.read_text(), shown, (tmp_path / "page.html").read_text()):
        assert text.count(named) == 1
    assert "utilisation 90%, peak memory 30.0 of 80.0 GiB" in shown and "at least" in shown


def test_a_run_on_cpus_never_starts_nvml(tmp_path, host):
    run, process = train(tmp_path, 1, host.variables(), length=25)
    assert "GPU" not in finish(process).expect(0).stdout.replace(str(tmp_path), "")
    assert run.status()["gpus"] is None and not (host.folder / "started").exists()


@pytest.mark.parametrize("fault", ["hang", "crash"])
def test_nvml_may_hang_or_crash_and_the_run_still_stops_and_keeps_its_figures(
    tmp_path, host, fault
):
    run, process = train(tmp_path, 1, host.variables(taken="1") | {"LAST_SAVE_SECONDS": "0.1"})
    until(lambda: any(x["energy_joules"] for x in recorded(run)), "a record", process)
    (host.folder / fault).touch()
    until((host.folder / "struck").exists, "the fault", process)
    processes = psutil.Process(process.pid).children(recursive=True)
    stop(run, process)
    status = run.status()
    assert (status["state"], status["failure"]) == ("stopped", None)
    assert not any(map(is_running, processes))
    assert status["gpus"]["energy_joules"] and not status["gpus"]["energy_complete"]


PROGRAM = """
import os, pathlib, sys, time
with open(os.environ["NULL_NVML"] + "/pids-2", "a") as file:
    print(os.getpid(), file=file)
while not pathlib.Path(sys.argv[1]).exists():
    time.sleep(0.05)
"""


def test_a_programs_gpu_is_found_by_its_processes_and_a_shared_one_counts_once(tmp_path, host):
    (host.folder / "pids-0").write_text("1")
    run, done = Run(tmp_path / "run"), tmp_path / "done"
    command = ("bash", "-c", '"$@"; true', "-", sys.executable, "-S", "-c", PROGRAM, done)
    process = start("run", "-n", 2, "--run-dir", run, "--", *command, env=host.variables())
    until(lambda: sum(bool(x["utilization"]) for x in recorded(run)) == 2, "records", process)
    done.touch()
    assert "1 GPU: utilisation 90%" in finish(process).expect(0).stdout
    gpus = run.status()["gpus"]
    assert [(x["ranks"], x["uuid"]) for x in gpus["devices"]] == [([0, 1], uuid(1))]
    assert gpus["energy_joules"] == max(x["energy_joules"] for x in recorded(run))
    assert gpus["energy_complete"] and gpus["warning"] is None


def test_a_failure_is_told_without_waiting_for_nvml_and_without_the_idle_warning(tmp_path, host):
    """Other guards judge by that record whether their rank failed first."""
    run, process = train(tmp_path, 1, host.variables(taken="2") | {"LAST_SAVE_SECONDS": "100000"})
    log = run.path / "logs/rank-0.log"
    until(lambda: log.exists() and "mostly idle" in log.read_text(), "the warning", process)
    (host.folder / "hang").touch()
    until((host.folder / "struck").exists, "the fault", process)
    psutil.Process(run.rank_records()[0]["pid"]).kill()
    until(lambda: list(run.path.glob("failures/*.json")), "the failure's record")
    finish(process).expect(1)
    failure = run.status()["failure"]
    assert "SIGKILL" in failure["cause"] and "mostly idle" not in json.dumps(failure)


def test_a_host_without_nvml_keeps_no_process_beside_the_rank(tmp_path, numpy_ranks):
    (tmp_path / "libnvidia-ml.so.1").touch()  # which hides a real one
    run, process = train(tmp_path, 1, numpy_ranks | {"LD_LIBRARY_PATH": str(tmp_path)})
    until(run.logged_step, "a step", process)
    record = until(run.rank_records, "the rank's record", process)[0]
    guard = psutil.Process(record["guard_pid"])
    until(lambda: [x.pid for x in guard.children()] == [record["pid"]], "one child", process)
    stop(run, process)
