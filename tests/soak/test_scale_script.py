"""Scaling studies of scripts that fail, are stopped, lack a RunCallback or go through Slurm."""

import signal

import pytest

from tests.rigs import slurm_cluster
from tests.rigs.product import finish, ringleader, start, until
from tests.rigs.slurm_jobs import Login
from tests.rigs.studied_script import BRIEF, RESULTS, make_project, results_in, study_in

SCRIPT = ("--", "python", "train.py")


@pytest.fixture
def cluster(tmp_path_factory):
    slurm_cluster.require()
    with slurm_cluster.Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.mark.parametrize(
    ("way", "ranks", "code", "message"),
    [
        ("plain", 2, 2, "the script's first fit has no RunCallback"),
        ("undistributed", 1, 2, "has not been given to trainer.distribute"),
        ("older", 2, 2, "the Ringleader in the script's environment is too old"),
        ("tape", 2, 2, "the script trains outside fit"),
        ("idle", 2, 2, "the script ran no fit"),
        ("asleep", 1, 2, "has not come to a fit within watchdog.startup_timeout"),
        ("once", 2, 2, "the input of fit ends for good after 3 steps"),
        ("failing", 2, 1, "a fault in the step"),
    ],
)
def test_a_script_that_cannot_be_timed_says_why_and_writes_nothing(
    tmp_path, way, ranks, code, message
):
    project = make_project(tmp_path)
    limit = ["watchdog.startup_timeout=5 s"] * (way == "asleep")
    result = ringleader("scale", "--ranks", ranks, *BRIEF, *limit, *SCRIPT, way, cwd=project)
    assert message in result.expect(code).output
    assert results_in(project) == RESULTS and not list(project.rglob("measurement.json"))


def test_a_run_that_is_started_from_a_timed_job_is_an_ordinary_one(tmp_path, monkeypatch):
    project = make_project(tmp_path)
    (project / "job.sh").write_text("env | grep -e =2,6 -e =steps > seen")
    (project / "idle.py").write_text("'RunCallback'")
    ringleader(
        "scale", "--ranks", 1, *BRIEF, "--", "bash", "job.sh", "idle.py", cwd=project
    ).expect(2)
    for line in (project / "seen").read_text().splitlines():
        monkeypatch.setenv(*line.split("=", 1))
    ringleader("run", "-n", 1, *SCRIPT, cwd=project).expect(0)
    assert results_in(project)["model.keras"] != RESULTS["model.keras"]


def test_a_stop_during_the_timed_steps_does_not_return_to_the_script(tmp_path):
    project = make_project(tmp_path)
    process = start("scale", "--ranks", 2, "--steps", 100_000, *SCRIPT, cwd=project)
    logs = "runs/*/jobs/*/logs/rank-0.log"
    until(lambda: any("timing" in x.read_text() for x in project.glob(logs)), "its fit", process)
    process.send_signal(signal.SIGINT)
    assert "without a save" not in finish(process).expect(130).output
    assert results_in(project) == RESULTS


def test_a_configs_command_is_studied_through_slurm(cluster, tmp_path):
    command = ["python", "train.py", "strong", "grouped"]
    login = Login(cluster, tmp_path / "home", task="script", command=command)
    make_project(login.home)
    placement = ("--ranks", "1,2", "--ranks-per-node", 1, "--wait")
    login.ringleader("scale", "config.yaml", *placement, *BRIEF).expect(0)
    found = study_in(login.home)
    assert [(p["nodes"], p["batch_size"]) for p in found["points"]] == [(1, 16), (2, 16)]
    assert found["mode"] == "strong" and results_in(login.home) == RESULTS
