"""The restart policy and the time budget, on records written by hand."""

import math
import socket

import pytest

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import (
    AttemptRecord,
    Failure,
    LaunchRecord,
    RankRecord,
    RunRecord,
    SchedulerEvent,
)
from ringleader.cluster.run.stop_requests import request_stop
from ringleader.cluster.supervision.budget import deadline
from ringleader.cluster.supervision.restart import Next, Scheduler, next_action
from ringleader.configs.errors import UsageError
from ringleader.configs.schema import Resources


class OneRankJob:
    def __init__(self, path):
        self.folder, self.run, self.count = RunFolder.at(path), RunRecord(mathematics={}), 0
        self.folder.create()

    def launch(self, seconds=1.0, saved=None, kind=None, role="culprit", **rank):
        """Without a failure's `kind`, the rank exits with 75 unless told otherwise."""
        self.count += 1
        self.last, started = f"j.{self.count}", 1000.0 * self.count
        times = {"started": started, "ended": started + seconds}
        record = LaunchRecord(id=self.last, host=socket.gethostname(), **times)
        record.write(self.folder.launch_record(self.last))
        failure = kind and Failure(kind=kind, rank=0, cause="why", role=role, details="stack")
        rank = {"failure": failure, "exit": None if kind else Exit.INTERRUPTED} | rank
        record = RankRecord(rank=0, size=1, host="n", pid=1, guard_pid=1, **times, **rank)
        record.write(self.folder.rank_record(self.last, 0))
        if saved is not None:
            facts = {"world_size": 1, "hosts": [], "threads": 1, "directory": ""}
            times = {"started": started, "updated": started}
            self.run.attempts += [
                AttemptRecord(launch=self.last, saved_step=saved, **times, **facts)
            ]
            self.run.write(self.folder.record)
        return self

    def ask(self, scheduler=None, **resources):
        return next_action(self.folder, self.last, Resources(**resources), scheduler)


@pytest.fixture
def job(tmp_path):
    return OneRankJob(tmp_path / "run")


def test_restarts_after_a_loss_are_bounded(job):
    actions = [job.launch(kind="killed").ask() for _ in range(3)]
    assert [action.next for action in actions] == [Next.RESTART, Next.RESTART, Next.END]
    assert actions[1].message == "failed (killed): rank 0 on n: why\nrestart 2 of at most 2"
    assert actions[2].message == "not restarting: resources.max_restarts (2) is used up"


@pytest.mark.parametrize(
    "ending",
    [
        {"kind": "error"},
        {"kind": "non_finite"},
        {"kind": "hang", "role": "suspect"},
        {"kind": "killed", "command": True},
        {"exit": Exit.FINISHED},
        {"exit": Exit.STOPPED},
        {"stop_reason": "SIGTERM"},
        {"stop_reason": "SIGTERM", "command": True},
    ],
)
def test_a_fault_an_end_or_a_signal_ends_a_local_job_without_more_words(job, ending):
    action = job.launch(**ending).ask()
    assert (action.next, action.message) == (Next.END, None)


def test_a_stop_request_outranks_a_restart(job):
    request_stop(job.folder, "j", "Ctrl-C")
    action = job.launch(command=True).ask()
    assert (action.next, action.outcome.exit) == (Next.END, Exit.STOPPED)


def test_a_command_that_asks_to_continue_is_held_to_the_total_time(job):
    job.launch(seconds=1.5, command=True)
    assert job.ask(max_total_time="2 s").next is Next.RESTART
    action = job.ask(max_total_time="1 s")
    assert action.next is Next.END and "max_total_time (1 second) is used up" in action.reason


def test_continuations_end_only_after_several_without_progress(job):
    warned = Scheduler("Slurm", SchedulerEvent.TIME_LIMIT, continues=True)
    steps = [job.launch(saved=step).ask(warned).next for step in (5, 5, 5, 5, 0, 0, 0)]
    assert steps == [Next.REQUEUE] * 6 + [Next.END]


@pytest.mark.parametrize(
    ("kind", "event", "continues", "expected"),
    [
        ("killed", None, True, Next.RESTART),
        ("killed", SchedulerEvent.NODE_FAILED, True, Next.REQUEUE),
        ("network", None, True, Next.REQUEUE),
        ("network", None, False, Next.RESTART),
        (None, SchedulerEvent.PREEMPTED, False, Next.END),
        (None, None, True, Next.END),
    ],
)
def test_a_scheduler_is_asked_for_new_nodes_only_where_they_help(
    job, kind, event, continues, expected
):
    assert job.launch(kind=kind).ask(Scheduler("Slurm", event, continues)).next is expected


def test_rank_0_gets_what_earlier_launches_left_counted_from_its_own_launch(job):
    job.launch(seconds=30, kind="error").launch(seconds=20, saved=1).launch(seconds=500)
    assert deadline(job.folder, Resources(max_total_time="60 s"), "j.3", started=3004) == 3010
    assert deadline(job.folder, Resources(), "j.3", started=3004) == math.inf
    with pytest.raises(UsageError, match="taken 50 seconds, which uses up"):
        deadline(job.folder, Resources(max_total_time="50 s"), "j.3", started=3004)


@pytest.mark.parametrize(
    ("note", "event"),
    [
        ("a node failed", SchedulerEvent.NODE_FAILED),
        ("pre-empted or requeued", SchedulerEvent.REQUEUED),
        ("time limit; no further job is queued", SchedulerEvent.TIME_LIMIT),
        ("SIGTERM; Slurm gave no time warning and did not pre-empt it", None),
    ],
)
def test_the_event_of_a_released_record_is_read_from_its_note(note, event):
    assert LaunchRecord.model_validate({"id": "j.1", "started": 0, "note": note}).event is event
