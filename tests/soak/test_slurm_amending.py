"""An amendment that is submitted, and then requeued, on the real test cluster."""

import pytest

from tests.rigs import slurm_cluster
from tests.rigs.product import assert_close
from tests.rigs.slurm_jobs import NOISY, Login, log


@pytest.fixture
def cluster(tmp_path_factory):
    slurm_cluster.require()
    with slurm_cluster.Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


def test_a_submitted_amendment_outlasts_a_requeue(cluster, tmp_path, numpy_ranks):
    login = Login(cluster, tmp_path / "home", **NOISY)
    run, unbroken = login.run("requeued"), login.run("unbroken")
    amend = (
        "train.length=60",
        "--amend",
        "train.optimizer.lr=0.002",
        "--amend",
        "train.batch_size=7",
    )
    for each in (run, unbroken):
        first = ("run", "config.yaml", "train.length=6", "-n", 2, "--run-dir", each)
        login.ringleader(*first, env=numpy_ranks).expect(0)
    login.ringleader("resume", unbroken, *amend, env=numpy_ranks).expect(0)

    slow = numpy_ranks | {"PACE": "0.3"}
    login.ringleader("resume", run, *amend, "--submit", "--ranks-per-node", 2, env=slow).expect(0)
    login.until_training(run, attempt=2)
    job = login.status(run)["job_id"]
    login.slurm("scontrol", "requeue", job)
    assert login.wait(job) == "COMPLETED", log(run)
    assert len(run.record()["attempts"]) == 3
    assert login.status(run)["amendments"] == login.status(unbroken)["amendments"] != []
    assert_close(run.tensors(""), unbroken.tensors(""), 0)
