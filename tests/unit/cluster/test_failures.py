"""Which errors are refusals and which are failures."""

import json
import socket
import sys

import pytest

from ringleader.cluster.guard.diagnosis import of_exit
from ringleader.cluster.guard.failures import as_failure
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.run.lease import Busy
from ringleader.configs.errors import ApiError, DataError, UsageError
from tests.rigs.product import ringleader

ERRORS = "from ringleader.configs.errors import ApiError, UsageError"


@pytest.mark.parametrize(
    ("error", "while_building", "after_a_step"),
    [
        (UsageError, "config", "error"),
        (DataError, "config", "data"),
        (ApiError, "config", "error"),
        (Busy, "busy", "busy"),
        (KeyError, "error", "error"),
    ],
)
def test_only_a_mistake_before_the_work_is_a_refusal(error, while_building, after_a_step):
    heartbeat = Heartbeat()
    heartbeat.beat("building the task", patient=True)
    assert as_failure(error("x"), heartbeat).kind == while_building
    heartbeat.beat("computing a step")
    heartbeat.beat("saving", patient=True)
    assert as_failure(error("x"), heartbeat).kind == after_a_step


@pytest.mark.parametrize(("error", "kind"), [(DataError, "data"), (ApiError, "config")])
def test_the_first_batch_can_fail_by_its_data_but_a_task_that_cannot_be_traced_is_refused(
    error, kind
):
    heartbeat = Heartbeat()
    heartbeat.at_work = True
    heartbeat.beat("compiling the step", patient=True)
    assert as_failure(error("x"), heartbeat).kind == kind


@pytest.mark.parametrize(
    ("phase", "library", "kind"), [("any words", "MPI", "launch"), ("starting MPI", None, "exit")]
)
def test_a_death_is_put_down_to_mpi_by_the_library_and_not_by_the_words(phase, library, kind):
    heartbeat = Heartbeat()
    heartbeat.beat("starting", library="MPI")
    heartbeat.beat(phase, library=library)
    assert of_exit(1, heartbeat, "", terminated=False, oom=False).kind == kind


@pytest.mark.parametrize(
    ("command", "code", "kind"),
    [
        (["python", "-c", f"{ERRORS}; raise UsageError('x')"], 2, "config"),
        (["python", "-c", f"{ERRORS}; raise ApiError('x')"], 1, "error"),
        (["no-such-program"], 2, "config"),
    ],
)
def test_a_program_may_refuse_but_fails_if_it_misuses_the_api(tmp_path, command, code, kind):
    words = ("script", f"command={json.dumps(command)}", "--run-dir", tmp_path, "--request=command")
    ringleader("-m", "ringleader.trainer", *words, program=sys.executable).expect(code)
    (record,) = (tmp_path / "failures").rglob("*.json")
    failure = json.loads(record.read_text())["failure"]
    assert (failure["kind"], failure["rank"], failure["host"]) == (kind, 0, socket.gethostname())
