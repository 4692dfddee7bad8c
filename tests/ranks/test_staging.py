"""resources.stage on one host. tests/soak/test_staging.py has nodes, and real tasks."""

import os

import pytest

from tests.rigs.product import NUMPY_RANKS, Run, finish, ringleader, start, until, write_config
from tests.rigs.slow_staging import held_back


@pytest.fixture
def home(tmp_path):
    for name in ("data", "disk"):
        (tmp_path / name).mkdir()
    (tmp_path / "data" / "file").write_text("some data\n")
    return tmp_path


def staging(home, **settings):
    resources = {"stage": ["data"], "stage_dir": str(home / "disk")}
    config = write_config(home, paths={"data": str(home / "data")}, resources=resources, **settings)
    return "run", config, "-n", 2, "--run-dir", home / "run"


def first_log(home):
    path = home / "run" / "logs" / "rank-0.log"
    return path.read_text() if path.exists() else ""


def test_a_command_reads_the_copy_even_after_the_rank_that_made_it_has_ended(home):
    script = 'sleep "$OMPI_COMM_WORLD_RANK"; cd "$RINGLEADER_PATH_DATA" && pwd -P && cat file'
    told = ringleader(*staging(home, task="script", command=["sh", "-c", script])).expect(0)
    assert told.stdout.count("sort what it lists") == 1
    *_, place, content = (home / "run" / "logs" / "rank-1.log").read_text().splitlines()
    assert place.startswith(str(home / "disk")) and content == "some data"
    assert os.listdir(home / "disk") == []


def test_a_restart_uses_the_copy_again_and_the_last_failure_removes_it(home):
    words = *staging(home), "train.length=20", "resources.max_restarts=1", "checkpoint.rescue=false"
    ringleader(*words, env=NUMPY_RANKS | {"FAULT": "SIGKILL 1"}).expect(1)
    assert (first_log(home).count("copying 1 file"), first_log(home).count("still intact")) == (
        1,
        1,
    )
    assert os.listdir(home / "disk") == []


def test_a_stop_ends_a_copy_that_is_under_way(home):
    job = start(*staging(home), env=held_back(home / "gate"))
    until(lambda: "copying" in first_log(home), "the copy", job)
    ringleader("stop", home / "run").expect(0)
    finish(job).expect(130)
    assert Run(home / "run").steps() == os.listdir(home / "disk") == []
