"""Order without clocks, the account of time, and the count of restarts, on hand-written records."""

import pytest

from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.run.history import (
    Launch,
    note_beginning,
    read_history,
    read_jobs,
    read_launch,
    read_launches,
)
from ringleader.cluster.run.records import Failure, JobRecord, RankRecord
from ringleader.cluster.supervision.accounting import account_for
from ringleader.cluster.supervision.failing_hosts import failing_hosts, slots_without
from ringleader.cluster.supervision.restart import Next, next_action
from ringleader.cluster.supervision.status import Activity, read_status
from ringleader.cluster.supervision.verdict import judge
from ringleader.configs.schema import Resources
from ringleader.launcher.commands.report.attempts import read_attempts
from ringleader.launcher.summary import status_text
from ringleader.trainer.tracking.timesheet import Timesheet
from ringleader.trainer.tracking.timing import Speedometer
from tests.rigs.records import Records, timesheet

HOUR = 3600.0


@pytest.fixture
def records(tmp_path):
    return Records(tmp_path)


def status(records):
    return read_status(records.folder, Activity("over"))


def add_job(records, name, created):
    if not records.released:
        note_beginning(records.folder, name)
    job = JobRecord(id=name, backend="local", created=created, directory="", ranks=2, host="n0")
    job.write(records.folder.job_record(name))


@pytest.mark.parametrize(("released", "steps"), [(False, None), (False, (0, 3)), (True, (0, 3))])
def test_a_job_that_finishes_on_a_slower_clock_is_still_the_last(tmp_path, released, steps):
    records = Records(tmp_path, released=released)
    add_job(records, "z", HOUR)
    records.launch("z.1", HOUR, kind="error", steps=steps)
    add_job(records, "a", 0)
    records.launch("a.1", 0, steps=(0, 9))
    assert status(records)["state"] == "finished"
    assert [job.id for job in read_jobs(records.folder)] == ["z", "a"]


def test_a_released_jobs_launches_go_by_their_numbers_and_come_before_new_ones(tmp_path):
    old, names = Records(tmp_path, released=True), ["j.7-2-1", "j.7-2-2", "j.7-10-1"]
    for number, name in enumerate(names):
        old.launch(name, (5 - number) * HOUR, kind="killed")
    new = Records(tmp_path).launch("k.1", 0)
    assert [launch.id for launch in read_launches(new.folder)] == [*names, "k.1"]


def test_a_later_job_that_never_started_is_the_last_whatever_its_clock(records):
    add_job(records, "a", HOUR)
    records.launch("a.1", HOUR, steps=(0, 9))
    add_job(records, "b", 0)
    assert status(records)["failure"]["kind"] == "launch"


def test_the_first_failure_is_told_from_what_the_guards_knew_and_not_from_their_clocks():
    def blamed(*ranks):
        records = []
        for rank, (ended, step, after_another) in enumerate(ranks):
            place = {"rank": rank, "size": 2, "host": f"n{rank}", "pid": 1, "guard_pid": 1}
            records.append(RankRecord(**place, started=0, ended=ended, step=step))
            records[-1].failure = Failure(kind="error", rank=rank, cause="")
            records[-1].after_another = after_another
        return judge(Launch("j.1", records)).failure.rank

    assert blamed((1, 7, True), (HOUR, 7, False)) == 1
    assert blamed((1, 8, False), (HOUR, 7, False)) == 1
    assert blamed((HOUR, 7, False), (1, 7, False)) == 0


@pytest.mark.parametrize("content", [b"", b"\0" * 9, b"[1]", b'{"id": 3}', b"j.2\nj.1\n\xff"])
def test_damaged_records_change_no_verdict(records, content):
    add_job(records, "j", 0)
    records.launch("j.1", kind="killed", steps=(0, 5)).launch("j.2", HOUR, steps=(0, 9))
    for path in records.folder.jobs.iterdir():
        path.write_bytes(content)
    found = status(records)
    assert (found["state"], found["steps_redone"]) == ("finished", 5)
    assert [row.ending for row in read_attempts(records.folder, False)] == ["failed", "finished"]


def test_a_timesheet_books_only_what_is_complete():
    now, heartbeat = [50.0], Heartbeat()
    meter = Speedometer(0, lambda: now[0], Timesheet(heartbeat, lambda: now[0]))
    for step, (seconds, compiled) in enumerate([(9, False), (2, False), (7, True), (3, False)], 1):
        now[0] += seconds
        heartbeat.compiled = compiled
        meter.advance(step, step, 1, input_seconds=0.5)
    for purpose, seconds in (("scoring", 20), ("saving", 4), ("writing summaries", 1)):
        with meter.stopwatch.paused(purpose):
            now[0] += seconds
    now[0] += 100
    assert heartbeat.booked() == timesheet(compile=15, training=4, input=2, scoring=20, saving=5)


def test_every_second_around_a_kill_has_its_cause(records):
    """A step takes 1 s and waits 0.25 s. Rank 0 last wrote at step 21, and 31 were completed."""
    records.launch(
        "j.1",
        seconds=60,
        skew=HOUR,
        kind="killed",
        steps=(0, 31),
        booked=timesheet(compile=4, training=30, input=7.5, scoring=6, saving=1),
        stale=(21, timesheet(compile=4, training=20, input=5)),
    )
    records.launch("j.2", -HOUR, seconds=7, kind="killed")
    booked = timesheet(compile=5, training=40, input=10, scoring=6, saving=2)
    records.launch("j.3", 9 * HOUR, seconds=68, steps=(23, 64), booked=booked)
    found = status(records)
    assert found["steps_redone"] == 8
    assert found["seconds"] == {
        "start-up": 3 + 2,
        "compile": 4,
        "training": 22 + 40,
        "input": 5.5 + 10,
        "scoring": 12,
        "saving": 3,
        "redone work": 10,
        "recovery": 8.5 + 7 + 3 + 5,
    }
    assert found["goodput"] == 62 / (60 + 7 + 68)
    assert "redone work 10.0 s (7.4%)" in status_text(found)


def test_going_back_throws_away_the_steps_of_every_attempt_since(records):
    for number, steps in enumerate([(0, 10), (10, 20), (4, 30)]):
        records.launch(f"j{number}.1", steps=steps)
    assert status(records)["steps_redone"] == 16


def test_a_running_attempt_has_lost_nothing_and_a_vanished_one_all_that_is_unsaved(records):
    booked = timesheet(compile=1, training=8)
    records.launch(
        "j.1", seconds=None, skew=HOUR, kind="lost", steps=(0, 9), booked=booked, life=20
    )
    history = read_history(records.folder)
    live, lost = (account_for(records.folder, history, name) for name in ("j.1", None))
    assert (live.steps_redone, live.seconds["training"], sum(live.seconds.values())) == (0, 8, 12)
    assert (lost.steps_redone, lost.seconds["redone work"], lost.goodput) == (9, 8, 0)
    assert sum(lost.seconds.values()) == 21


def test_what_the_records_cannot_tell_is_null(tmp_path):
    def account(records):
        return [status(records)[key] for key in ("steps_redone", "goodput", "seconds")]

    assert account(Records(tmp_path / "program").launch("j.1")) == [None] * 3
    old = Records(tmp_path / "old", released=True).launch("j.1", steps=(0, 9))
    assert account(old) == [0, None, None]
    old.launch("j.2", kind="killed", steps=(9, 12))
    assert account(Records(old.folder.path).launch("k.1", steps=(9, 20))) == [None] * 3


def decisions(records, *attempts):
    """Each attempt is its first step and the one that it saved, and is then killed."""
    for number, (first, saved) in enumerate(attempts, 1):
        records.launch(f"j.{number}", kind="killed", steps=(first, saved + 3), saved=saved)
        yield next_action(records.folder, f"j.{number}", Resources())


def test_restarts_are_counted_from_the_last_newly_saved_step(records):
    found = list(decisions(records, (0, 0), (0, 5), (5, 5), (5, 9), (9, 20), (20, 20), (20, 20)))
    assert [x.reason for x in found[:-1]] == [
        f"restart {n} of at most 2" for n in (1, 1, 2, 1, 1, 2)
    ]
    assert found[-1].next is Next.END


def test_saving_the_same_steps_again_is_no_progress(records):
    found = [decision.next for decision in decisions(records, (0, 5), (0, 5), (0, 5))]
    assert found == [Next.RESTART, Next.RESTART, Next.END]


def test_another_ranks_rescue_is_progress(records):
    list(decisions(records, (0, 0), (0, 0), (0, 0)))
    records.folder.rescue("j.3").checkpoint(3).mkdir(parents=True)
    assert next_action(records.folder, "j.3", Resources()).reason == "restart 1 of at most 2"
    assert (status(records)["step"], status(records)["steps_redone"]) == (3, 6)


def test_a_host_is_failing_after_two_losses_but_not_after_errors(records):
    endings = [("killed", 1), ("error", 0), ("error", 0), ("killed", 0), ("network", 1)]
    found = []
    for number, (kind, culprit) in enumerate(endings):
        records.launch(f"j.{number}", kind=kind, culprit=culprit)
        found.append(failing_hosts(read_launches(records.folder)))
    assert found == [[], [], [], [], ["n1"]]


def test_ranks_move_only_to_slots_that_are_spare():
    slots = {"a.site": 2, "b.site": 2, "c.site": 1}
    assert slots_without(["a"], slots, 3) == {"b.site": 2, "c.site": 1}
    assert slots_without(["a"], slots, 4) is slots_without(["z"], slots, 1) is None


def test_only_the_last_launchs_ranks_are_read(tmp_path, monkeypatch):
    records, read = Records(tmp_path, hosts=[f"n{x}" for x in range(8)]), []
    for number in range(12):
        records.launch(f"j.{number}", kind="killed", steps=(0, 3))
    original = RankRecord.read
    monkeypatch.setattr(RankRecord, "read", lambda path: read.append(path) or original(path))
    assert status(records)["steps_redone"] == 36
    assert next_action(records.folder, "j.11", Resources(max_restarts=99, max_total_time="9 h"))
    assert len(read_attempts(records.folder, False)) == 12
    assert len(read) == 16 and all("j.11" in str(path) for path in read)
    assert len(read_launch(records.folder, "j.0").ranks) == 8
