"""`scale --target` through Slurm, with a batch size at which the rate is far too high."""

import json

from tests.rigs.slurm_jobs import Login
from tests.slurm.conftest import new_cluster


def test_trainings_are_checked_first_and_queued_with_the_configs_own_limit(
    tmp_path_factory, tmp_path
):
    train = {
        "batch_size": 8,
        "length": 200,
        "optimizer": {"name": "sgd", "lr": 0.02},
        "schedule": {"reference_batch_size": 8},
    }
    study = ("scale", "config.yaml", "--ranks=1", "--repeats=1", "--steps=5", "--out=study")
    study += ("--batch-sizes=8,4096", "--seeds=1", "--submit", "--wait")
    with new_cluster(tmp_path_factory) as cluster:
        resources = {"gpus_per_node": 0, "cpus_per_rank": 1, "time": "00:40:00"}
        login = Login(cluster, tmp_path, task="tasks.py:Smooth", train=train, resources=resources)
        login.env |= {"CUDA_VISIBLE_DEVICES": ""}
        refused = login.ringleader(*study, "--target=los=0.5", "validate.metric=los").expect(2)
        assert "no such metric" in refused.stderr and not (tmp_path / "study").exists()
        planned = login.ringleader(*study, "--target=loss=0.5", "--dry-run").expect(0).stdout
        assert "the timed jobs take at most 0.00 GPU-hours and 0.25 node-hours" in planned
        assert "by their time limits, the trainings take at most 0 GPU-hours and" in planned
        login.ringleader(*study, "--target=loss=0.5").expect(0)
        again = login.ringleader(*study, "--target=loss=0.5").expect(0)
    assert "submitted" not in again.stdout
    (array,) = (tmp_path / "study").glob("trainings/*/array.sbatch")
    assert "--time=00:40:00" in array.read_text() and "singleton" not in array.read_text()
    found = json.loads((tmp_path / "study" / "scaling.json").read_text())["target"]
    assert [x["runs"][0]["state"] for x in found["batches"]] == ["reached", "diverged"]
