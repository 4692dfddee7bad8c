"""Refused requeues, races with scancel, reservations, mail, wrappers and the user's variables."""

import os
import signal
import sys

import psutil
import pytest

from tests.rigs.product import Run, finish, until
from tests.rigs.slurm_commands import Watched
from tests.rigs.slurm_jobs import forbid_requeue, jobs_of, log, warn
from tests.slurm.conftest import cluster
from tests.soak.test_slurm_outage import SLOW, SLOW_AT_FIRST, assert_unbroken, new_login

__all__ = ["cluster"]

MAIL = "resources.mail=me@example.org"


@pytest.fixture
def login(cluster, tmp_path):
    yield new_login(cluster, tmp_path / "home")
    cluster.drain_jobs()


@pytest.fixture
def run(login):
    return login.run("run")


def mail_since(login, first):
    """The mail of the jobs from `first` on. A last job's shows that all has been sent."""
    words = ("--parsable", "--mail-type=END", "--output=/dev/null", "--wrap=true")
    last = login.slurm("sbatch", *words)
    until(lambda: login.cluster.mail(last), "the mail")
    sent = [mail for mail in login.cluster.mail() if int(first) <= int(mail.job) < int(last)]
    assert {mail.to for mail in sent} <= {"me@example.org"}
    return [(mail.job, mail.kind) for mail in sent]


def test_a_refused_requeue_becomes_a_new_job_that_is_followed(login, run):
    submit = ("submit", "config.yaml", MAIL, "resources.max_total_time=10", *SLOW)
    waiting = login.start(*submit, "--run-dir", run, "--wait")
    login.until_training(run)
    (job,) = jobs_of(run)
    forbid_requeue(login, job)
    warn(login, job)
    assert "Slurm refused to requeue the job" in finish(waiting).expect(0).stdout
    _, follower = jobs_of(run)
    assert [attempt["slurm_job_id"] for attempt in run.record()["attempts"]] == [job, follower]
    assert (login.wait(follower), login.status(run)["job_id"]) == ("COMPLETED", follower)
    assert login.field(follower, "timelimit") < "9:01"
    assert mail_since(login, job) == [(follower, "Ended")]
    assert_unbroken(run)


def test_a_sweeps_point_goes_on_in_a_new_job_that_stop_reaches(login):
    sweep = ("sweep", "config.yaml", "seed=1,2", "--submit", "--site", "always.yaml")
    login.write("always.yaml", {"environment": {"set": {"PACE": "0.5"}}})
    login.ringleader(*sweep).expect(0)
    runs = sorted(map(Run, login.home.glob("runs/config*")), key=jobs_of)
    login.until_training(point := runs[1])
    (job,) = jobs_of(point)
    forbid_requeue(login, job)
    warn(login, job)
    login.until_training(point, attempt=2)
    follower = login.status(point)["job_id"]
    assert jobs_of(point) == [job, follower] and follower.endswith("_1")
    assert "stopped at step" in login.ringleader("stop", point).expect(0).stdout
    assert [len(run.record()["attempts"]) for run in runs] == [1, 2]


def test_when_a_new_job_is_refused_too_status_and_the_mail_say_so(login, run):
    job = login.sbatch(run, MAIL, *SLOW, "--partition", "short", "--time", 5)
    login.until_training(run)
    forbid_requeue(login, job)
    login.cluster.admin("scontrol", "update", "PartitionName=short", "State=DRAIN")
    warn(login, job)
    state = login.wait(job)
    login.cluster.admin("scontrol", "update", "PartitionName=short", "State=UP")
    reason = login.status(run)["stop_reason"]
    assert state == "FAILED" and reason.startswith("time limit; Slurm refused to requeue the job")
    assert "presently disabled" in reason and "partition not available" in reason
    assert "the run continues" not in log(run)
    assert mail_since(login, job) == [(job, "Failed")]


@pytest.mark.parametrize("held", ["scontrol requeue", "sbatch --parsable --output"])
def test_a_job_that_is_cancelled_just_as_it_hands_over_is_not_revived(login, run, tmp_path, held):
    watched = Watched(tmp_path / "bin")
    watched.hold(held)
    job = login.sbatch(run, *SLOW, env=watched.env)
    login.until_training(run)
    if "sbatch" in held:
        forbid_requeue(login, job)
    warn(login, job)
    watched.until_held()
    login.slurm("scancel", job)
    watched.release()
    assert login.wait(job) == "CANCELLED"
    login.finish(*jobs_of(run))
    status = login.status(run)
    assert (status["state"], status["stop_reason"]) == ("stopped", "cancelled")
    assert status["attempts"] == 1


def test_a_preemption_that_cancels_whatever_the_partitions_mode_continues(login, run):
    """Slurm kills a job that it may not requeue just as it does under a QOS with CANCEL."""
    job = login.sbatch(run, *SLOW, "--partition", "short", "--time", 5)
    trained = login.until_training(run)
    forbid_requeue(login, job)
    login.preempt()
    assert login.wait(job) == "PREEMPTED"
    login.finish(*jobs_of(run))
    assert_unbroken(run)
    assert trained <= run.record()["attempts"][1]["first_step"]


@pytest.mark.parametrize(
    ("by", "warned"), [("requeue", False), ("requeue", True), ("chain", False)]
)
def test_a_job_goes_on_after_its_reservation_has_ended(login, run, by, warned):
    name = f"{by}-{warned}".lower()
    reservation = (f"ReservationName={name}", "Users=researcher", "Nodes=node1", "StartTime=now")
    login.cluster.admin("scontrol", "create", *reservation, "Duration=60")
    site = login.write("by.yaml", {"extends": "slow.yaml", "continuation": {"by": by, "jobs": 2}})
    submit = ("submit", "config.yaml", "--site", site, f"--sbatch-arg=--reservation={name}")
    login.ringleader(*submit, "--run-dir", run).expect(0)
    login.until_training(run)
    end = f"EndTime=now+{120 if warned else 5}"
    login.cluster.admin("scontrol", "update", f"ReservationName={name}", end)
    if warned:
        warn(login, jobs_of(run)[0])
    until(lambda: len(run.record()["attempts"]) == 2, "the second attempt", timeout=200)
    last = jobs_of(run)[-1]
    assert (login.wait(last), login.field(last, "reservation")) == ("COMPLETED", "(null)")
    if warned:
        login.cluster.admin("scontrol", "delete", f"ReservationName={name}")
    assert "interrupted (time limit)" in log(run)
    assert_unbroken(run)


def test_requeues_send_no_mail_and_the_users_filters_hide_nothing(login, run):
    slow_twice = "((${SLURM_RESTART_COUNT:-0} >= 2)) || export PACE=0.5"
    site = login.write("twice.yaml", {"hooks": {"job": [slow_twice]}})
    job = login.sbatch(run, MAIL, "--site", site, env={"SQUEUE_PARTITION": "urgent"})
    login.until_training(run)
    login.preempt()
    login.until_requeued(job)
    login.cluster.hurry(job)
    login.until_training(run, attempt=2)
    login.slurm("scontrol", "requeue", job)
    assert login.wait(job) == "COMPLETED", log(run)
    assert "interrupted (pre-empted)" in log(run)
    assert mail_since(login, job) == [(job, "Ended")]


def test_a_lost_batch_node_sends_no_mail(login, run):
    job = login.sbatch(run, MAIL, *SLOW)
    login.until_training(run)
    (node,) = run.record()["attempts"][0]["hosts"]
    login.cluster.kill_node(node)
    login.cluster.revive(node)
    assert login.wait(job) == "COMPLETED", log(run)
    assert len(run.record()["attempts"]) == 2
    assert mail_since(login, job) == [(job, "Ended")]


def test_a_chain_sends_one_mail(login, run):
    chain = {"extends": "slow.yaml", "continuation": {"by": "chain", "jobs": 3}}
    site = login.write("chain.yaml", chain)
    login.ringleader("submit", "config.yaml", MAIL, "--site", site, "--run-dir", run).expect(0)
    login.until_training(run)
    first, second, _ = jobs = jobs_of(run)
    warn(login, first)
    assert [login.wait(job) for job in jobs] == ["FAILED", "COMPLETED", "CANCELLED"]
    assert mail_since(login, first) == [(second, "Ended")]


def test_a_set_up_that_fails_after_a_requeue_sends_mail(login, run):
    hooks = [SLOW_AT_FIRST, "[[ ! $SLURM_RESTART_COUNT ]]"]
    job = login.sbatch(run, MAIL, "--site", login.write("once.yaml", {"hooks": {"job": hooks}}))
    login.until_training(run)
    warn(login, job)
    assert login.wait(job) == "FAILED"
    assert mail_since(login, job) == [(job, "Failed")]
    assert login.status(run)["stop_reason"] == "time limit; no further job is queued"


def test_each_point_of_a_sweep_sends_its_own_mail_and_all_share_their_queries(login, tmp_path):
    watched = Watched(tmp_path / "bin")
    sweep = ("sweep", "config.yaml", "seed=1,2,3", MAIL, "--submit", "--wait")
    login.ringleader(*sweep, env=watched.env).expect(0)
    array = jobs_of(Run(next(login.home.glob("runs/config*"))))[0].partition("_")[0]
    assert [kind for _, kind in mail_since(login, array)] == ["Ended"] * 3
    assert all(f" -j {array} " in call for call in watched.calls("login squeue"))


@pytest.mark.parametrize("signalled", ["the task's first process", "every process"])
def test_a_wrapper_around_python_saves_on_sigterm(login, run, signalled):
    wrapper = login.home / "wrapped-python"
    wrapper.write_text(f'#!/bin/bash\n{sys.executable} "$@"\nexit $?\n')
    wrapper.chmod(0o755)
    site = login.write("wrapped.yaml", {"extends": "slow.yaml", "python": str(wrapper)})
    job = login.sbatch(run, "--nodes", 2, "--site", site)
    trained = login.until_training(run)
    if signalled == "every process":
        login.slurm("scancel", job)
    else:
        for record in run.rank_records().values():
            process = psutil.Process(record["guard_pid"])
            while process.parent().name() != "slurmstepd":
                process = process.parent()
            assert process.pid != record["guard_pid"]
            os.kill(process.pid, signal.SIGTERM)
    login.finish(job)
    status = login.status(run)
    assert (status["state"], status["attempts"], status["failure"]) == ("stopped", 1, None), log(
        run
    )
    assert trained <= run.steps()[-1] == run.record()["attempts"][0]["step"]


def test_the_users_variables_change_no_job_in_silence(login):
    show = 'echo "seen [$MINE] $(squeue -hs -j $SLURM_JOB_ID -o %l | xargs) $SLURM_JOB_PARTITION"'
    (login.home / "show.sh").write_text(show)
    theirs = {"SLURM_TIMELIMIT": "1", "SLURM_LABELIO": "1", "SBATCH_PARTITION": "urgent"}
    theirs |= {"SBATCH_EXPORT": "NONE", "SLURM_MPI_TYPE": "pmix"}
    command = ("--time", 10, "--", "bash", "show.sh")
    done = login.ringleader("submit", "--wait", *command, env=theirs | {"MINE": "kept"}).expect(0)
    assert "\nseen [kept] UNLIMITED UNLIMITED urgent\n" in done.stdout
    assert all(f"{name}={value}" in done.stderr for name, value in theirs.items())

    run = login.run("plain")
    script = login.ringleader("submit", "--dry-run", "--run-dir", run, *command).expect(0).stdout
    (login.home / "plain.sbatch").write_text(script)
    del theirs["SBATCH_EXPORT"]
    login.finish(login.slurm("sbatch", "--parsable", "plain.sbatch", env=theirs))
    assert "\nseen [] UNLIMITED UNLIMITED urgent\n" in log(run)
    assert all(f"{name}={value}" in log(run) for name, value in theirs.items())
