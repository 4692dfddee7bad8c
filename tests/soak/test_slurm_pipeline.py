"""`--after` with TensorFlow, and where Slurm's dependencies alone would go wrong."""

import json
import sys

import pytest

from tests.rigs.product import Run, finish, until
from tests.rigs.slurm_jobs import NOISY, Login, forbid_requeue, jobs_of, log, warn
from tests.slurm.conftest import cluster
from tests.soak.test_slurm_outage import SLOW, STEPS, new_login

__all__ = ["cluster"]

QUICK = "train.length=4"
TIMES = ("started", "updated")


@pytest.fixture
def login(cluster, tmp_path):
    yield new_login(cluster, tmp_path / "home")
    cluster.drain_jobs()


def submit(login, name, *words):
    login.ringleader("submit", "config.yaml", "--run-dir", f"runs/{name}", *words).expect(0)
    return login.run(name)


def follower(login, name, *words):
    """A job that lists the checkpoints of runs/first."""
    return submit(login, name, *words, "--", "sh", "-c", f"ls runs/first/checkpoints >{name}.txt")


def assert_saw_the_end(login, run):
    assert login.status(run)["state"] == "finished", log(run)
    assert f"step-{STEPS:09}" in (login.home / f"{run.path.name}.txt").read_text()


def test_pretraining_fine_tuning_and_evaluation_equal_the_stages_one_by_one(cluster, tmp_path):
    login = Login(cluster, tmp_path, **NOISY)
    login.write("slow.yaml", {"hooks": {"job": ["[[ $SLURM_RESTART_COUNT ]] || export PACE=1"]}})

    def fine_tune(name, source, *words):
        return submit(login, name, f"init_from={source}", "train.length=60", "seed=7", *words)

    first = submit(login, "first", *SLOW)
    mistaken = ("submit", "config.yaml", "init_from=runs/first", "--after", first, "params.tset=1")
    assert "tset" in login.ringleader(*mistaken).expect(2).stderr
    second = fine_tune("second", "runs/first", "--after", first)
    scoring = ("--split", "test", "--checkpoint", "best", "--submit")
    login.ringleader("evaluate", second, *scoring, "--after", second).expect(0)
    third = Run(second.path / "evaluations" / "test")
    assert login.status(third)["waits_for"] == [str(second)]
    login.until_training(first)
    warn(login, *jobs_of(first))
    login.finish(*jobs_of(first), *jobs_of(second), *jobs_of(third))
    interrupted, last = first.record()["attempts"]
    assert 0 < interrupted["step"] < last["step"] == 400

    first_alone = submit(login, "first-alone", "--wait")
    alone = fine_tune("second-alone", first_alone, "--wait")
    login.ringleader("evaluate", alone, *scoring, "--wait").expect(0)
    digests = [login.status(run)["weights_sha256"] for run in (second, alone)]
    assert digests[0] and digests[0] == digests[1], log(second)
    ours, theirs = (run.path / "evaluations/test/scores.csv" for run in (second, alone))
    assert ours.read_text() == theirs.read_text()


@pytest.mark.parametrize("refused", [False, True])
def test_a_job_that_the_new_one_cannot_tell_goes_back_into_the_queue(login, refused):
    """As after a colleague's run, in whose folder it cannot enlist."""
    first = submit(login, "first", "--site", held_site(login))
    second = follower(login, "second", "--after", first)
    third = follower(login, "third", "--after", second)
    next(first.path.glob("jobs/followers/*")).unlink()
    (job,), (waiting,) = jobs_of(first), jobs_of(second)
    if refused:
        forbid_requeue(login, waiting)
    login.until_training(first)
    forbid_requeue(login, job)
    warn(login, job)
    until(lambda: "it waits on" in log(second) or "has ended" in log(second), "its start")
    until(lambda: login.field(jobs_of(second)[-1], "state") != "COMPLETING", "its return")
    assert login.status(second)["waits_for"] == [str(first)], log(second)
    (login.home / "go").touch()
    login.finish(*jobs_of(second), *jobs_of(third))
    assert len(jobs_of(second)) == 1 + refused and "it waits on" not in log(third)
    assert_saw_the_end(login, second)
    assert_saw_the_end(login, third)


def held_site(login):
    """Slow in its first job, while a job that replaces it waits for a file."""
    pace = "[[ $predecessor ]] || export PACE=0.5"
    hold = "[[ ! $predecessor ]] || until [[ -e go ]]; do sleep 0.2; done"
    return login.write("held.yaml", {"hooks": {"job": [hold, pace]}})


def test_a_chain_waits_for_a_chain(login):
    chain = {"extends": "slow.yaml", "continuation": {"by": "chain", "jobs": 3}}
    site = ("--site", login.write("chain.yaml", chain))
    first = submit(login, "first", *site)
    second = follower(login, "second", "--after", first, *site)
    login.until_training(first)
    warn(login, jobs_of(first)[0])
    assert [login.wait(job) for job in jobs_of(second)] == ["COMPLETED", "CANCELLED", "CANCELLED"]
    assert_saw_the_end(login, second)


def test_stop_of_a_queued_run_cancels_the_others_and_resume_waits_again(login):
    first = submit(login, "first", "--sbatch-arg=--hold")
    second = follower(login, "second", "--after", first)
    third = follower(login, "third", "--after", second)
    assert "cancelled 2 jobs" in login.ringleader("stop", first).expect(0).stdout
    assert [login.field(*jobs_of(run), "state") for run in (second, third)] == ["CANCELLED"] * 2
    assert "cannot start yet" in login.ringleader("resume", second, "-n", 1).expect(2).stderr

    login.ringleader("resume", first).expect(0)
    assert "waits for" in login.ringleader("resume", second, "--time", 9).expect(0).stdout
    login.slurm("scontrol", "release", login.status(first)["job_id"])
    login.finish(login.status(second)["job_id"])
    assert_saw_the_end(login, second)


def test_after_scancel_of_a_queued_run_nothing_starts(login):
    first = submit(login, "first", "--sbatch-arg=--hold")
    second = follower(login, "second", "--after", first, "--sbatch-arg=--hold")
    third = follower(login, "third", "--after", second)
    login.slurm("scancel", *jobs_of(first))
    reason = "it waited for runs/first, which never started"
    assert reason in login.status(second)["warnings"][0]
    login.slurm("scontrol", "release", *jobs_of(second))
    assert login.wait(*jobs_of(third)) == "CANCELLED"
    login.finish(*jobs_of(second))
    assert login.status(second)["stop_reason"] == reason
    assert not list(login.home.glob("*.txt"))


def test_python_waits_for_a_run_that_is_live_and_for_one_that_slurm_has_forgotten(login):
    first = submit(login, "first", QUICK, "--wait")
    (record,) = first.path.glob("jobs/*.job.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"slurm_job_ids": ["99999"]}))
    next(first.path.glob("jobs/*.end")).unlink()
    program = f"""
from ringleader import launcher
a = launcher.submit("config.yaml", run_dir="runs/a", after="runs/first")
b = launcher.submit("config.yaml", {{"train.length": 4}}, run_dir="runs/b", after=a)
print(b.wait(), a.status()["step"] == {STEPS})
"""
    done = finish(login.start("-c", program, program=sys.executable)).expect(0)
    assert done.stdout.splitlines()[-1] == "finished True"
    # What the dependency relies on, should Slurm forget a job just then.
    forgotten = ("--dependency=afterany:99999:99998_1", "--output=/dev/null", "--wrap=true")
    assert login.wait(login.slurm("sbatch", "--parsable", *forgotten)) == "COMPLETED"


def test_the_jobs_that_replace_a_sweeps_points_keep_to_its_limit(login):
    sweep = ("sweep", "config.yaml", "seed=1,2", "--max-parallel", 1, "--site", held_site(login))
    login.ringleader(*sweep).expect(0)
    points = sorted(map(Run, login.home.glob("runs/config*")), key=jobs_of)
    last = submit(login, "last", QUICK, *(word for run in points for word in ("--after", run)))
    (login.home / "go").touch()
    for point in points:
        login.until_training(point)
        (job,) = jobs_of(point)
        forbid_requeue(login, job)
        warn(login, job)
    login.finish(*jobs_of(last))
    assert login.status(last)["state"] == "finished" and "it waits on" not in log(last)
    # The test cluster's hosts share a clock.
    attempts = [x for run in (*points, last) for x in run.record()["attempts"]]
    times = [x[key] for x in sorted(attempts, key=lambda x: x["started"]) for key in TIMES]
    assert len(attempts) == 5 and times == sorted(times) and times[-1] == attempts[-1]["updated"]
