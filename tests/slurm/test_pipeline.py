"""`--after` on the real test cluster. tests/soak/test_slurm_pipeline.py has it with TensorFlow."""

import hashlib

import pytest

from tests.rigs.product import until
from tests.rigs.slurm_jobs import Login, forbid_requeue, jobs_of, log, warn

# Each stage works on what the one before it has left, whenever it starts.
TAKE = "cp $(ls -d {0}/checkpoints/step-* | tail -1)/state.safetensors {1}"
DIGEST = "sha256sum <{0} >{1}"


@pytest.fixture
def login(cluster, tmp_path, numpy_ranks):
    train = {"batch_size": 16, "length": 600}
    login = Login(cluster, tmp_path, task="faults.py:Faulty", train=train, log={"every": 2})
    login.env |= numpy_ranks
    yield login
    cluster.drain_jobs()


def submit_stages(login, *first_options, env=None):
    runs = first, second, third = [login.run(name) for name in ("first", "second", "third")]
    login.sbatch(first, *first_options, env=env)
    until(lambda: list(first.path.glob("jobs/*.job.json")), "the first stage to begin")
    stages = [
        (second, first, TAKE.format(first, "taken")),
        (third, second, DIGEST.format("taken", "digest")),
    ]
    for run, before, line in stages:
        words = ("--run-dir", run, "--after", before, "--", "sh", "-c", line)
        login.ringleader("submit", "config.yaml", *words).expect(0)
    return runs


def test_three_stages_wait_through_a_requeue_and_a_new_job(login):
    pace = "[[ $predecessor ]] || export PACE=0.5"
    site = login.write("slow.yaml", {"hooks": {"job": [pace]}})
    unbroken = login.sbatch(alone := login.run("alone"))
    first, second, third = submit_stages(login, "--site", site)
    (job,) = jobs_of(first)
    waiting = login.status(third)
    assert (waiting["state"], waiting["waits_for"]) == ("pending", [str(second)])

    login.until_training(first)
    warn(login, job)
    login.until_requeued(job)
    login.cluster.hurry(job)
    login.until_training(first, attempt=2)
    forbid_requeue(login, job)
    warn(login, job)
    login.finish(unbroken, *jobs_of(second), *jobs_of(third))

    ids = [attempt["slurm_job_id"] for attempt in first.record()["attempts"]]
    assert ids == [job, job, jobs_of(first)[1]], log(first)
    assert login.status(third)["state"] == "finished", log(second) + log(third)
    assert login.field(jobs_of(second)[0], "restartcnt") == "0"  # it never held a node to wait
    expected = hashlib.sha256((alone.checkpoints()[-1] / "state.safetensors").read_bytes())
    assert (login.home / "digest").read_text().split()[0] == expected.hexdigest()


def test_a_failing_first_stage_cancels_the_others_in_the_queue(login):
    hold = "until [[ -e go ]]; do sleep 0.1; done"
    site = login.write("held.yaml", {"hooks": {"rank": [hold]}})
    _, second, third = submit_stages(login, "--site", site, env={"FAULT": "raise 0"})
    (login.home / "go").touch()
    assert [login.wait(*jobs_of(run)) for run in (second, third)] == ["CANCELLED"] * 2
    assert log(second) == log(third) == ""
    reason = "it waited for runs/second, which waited for runs/first, which failed"
    assert f"stopped ({reason})" in login.ringleader("status", third).expect(0).stdout
    refusal = login.ringleader("resume", second).expect(2).stderr
    assert "--after runs/first: that run failed" in refusal
