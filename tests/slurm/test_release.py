"""A queued or requeued job runs a release's script against this code.

Here is one script for each way into Python; tests/soak has those for each way to start ranks.
"""

import json
import os
import re

import numpy as np
import pytest

from tests.rigs.release import RELEASES
from tests.rigs.released_jobs import Released, slope_after, slope_of
from tests.rigs.slurm_jobs import log


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def login(cluster, tmp_path_factory, request):
    yield Released(cluster, tmp_path_factory.mktemp("release"), request.param)
    cluster.drain_jobs()


def test_a_command_is_requeued_and_finishes(login):
    login.finish(login.queue("command"))
    run = login.run("command")
    assert (run.path / "starts").read_text() == "xx", log(run)
    assert login.status(run)["state"] == "finished"


def test_a_job_that_was_waiting_in_the_queue_trains_its_frozen_code_and_is_resumed(login):
    run = login.run("queued")
    (record,) = run.path.glob("jobs/*.job.json")
    name = record.name.partition(".")[0]
    job = login.slurm("sbatch", "--parsable", "--hold", run.path / "job.sbatch", name)
    record.write_text(record.read_text().replace('"4242"', f'"{job}"'))
    assert login.status(run)["state"] == "pending"
    login.slurm("scontrol", "release", job)
    login.finish(job)
    assert slope_of(run) == slope_after(6)
    login.finish(login.queue("resume"))
    assert slope_of(run) == slope_after(8)


def test_training_then_scoring_and_predicting(login):
    login.finish(login.queue("train"))
    run = login.run("train")
    assert slope_of(run) == slope_after(6)
    login.finish(login.queue("evaluate"), login.queue("predict"))
    (entry,) = json.loads((run.path / "evaluations/validation/ledger.json").read_text())["entries"]
    assert entry["scores"]["loss"] == pytest.approx((3 * 0.8**6) ** 2, abs=1e-5)
    predicted = np.load(next(run.path.glob("evaluations/predict-test/step-*/prediction.npy")))
    assert predicted.tolist() == [slope_after(6)] * 16


def test_a_sweeps_array(login):
    login.finish(login.queue("sweep"))
    points = [login.run(f"sweep/{path.name}") for path in login.home.glob("runs/sweep/*")]
    assert sorted(map(slope_of, points)) == [slope_after(6, 0.1), slope_after(6, 0.2)]


def test_a_scaling_job_and_the_doctors(login):
    script = (login.home / "scripts" / "doctor.sbatch").read_text()
    os.mkdir(re.search(r"^cd (\S+)", script, re.MULTILINE)[1])  # as `doctor` does before it submits
    login.finish(login.queue("scale"), login.queue("doctor"))
    measured = json.loads((login.only("scale/jobs/*").path / "measurement.json").read_text())
    assert (measured["batch_size"], measured["gradient_bytes"] > 0) == (8, True)
    assert len(json.loads((login.only("doctor-*").path / "examination.json").read_text())["ranks"])
