import pytest

from ringleader.cluster.guard import diagnosis
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.guard.watchdog import Watchdog
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.history import Launch
from ringleader.cluster.run.records import AttemptRecord, Failure, RankRecord
from ringleader.cluster.supervision.verdict import judge
from ringleader.configs import schema


def launch(*ranks, saved=None, exit=None):
    """Each rank is a dict of record fields; two ranks share a host."""
    records = []
    for number, fields in enumerate(ranks):
        place = {"rank": number, "size": len(ranks), "host": f"n{number // 2}"}
        records.append(RankRecord(**place, pid=1, guard_pid=1, started=0, **fields))
        if records[-1].failure:
            records[-1].failure.rank = number
    attempt = None
    if saved is not None:
        facts = {"world_size": len(ranks), "hosts": [], "threads": 1, "directory": ""}
        attempt = AttemptRecord(
            launch="j.1", started=0, updated=1, saved_step=saved, exit=exit, **facts
        )
    return Launch("j.1", records, attempt)


def failed(kind, role="culprit", at=5, **more):
    return {"failure": Failure(kind=kind, cause=kind, role=role, step=7), "ended": at, **more}


def waiting(**more):
    return failed("hang", "victim", **more)


SILENT, TERMINATED = {}, {"terminated": 6}


@pytest.mark.parametrize(
    ("ranks", "kind", "rank"),
    [
        ([failed("error", "victim", at=1), failed("error", at=2)], "error", 1),
        ([failed("error", at=3), failed("killed", at=2)], "killed", 1),
        ([waiting(), failed("hang", "suspect", at=9), SILENT], "hang", 1),
        ([waiting(), waiting(), SILENT, SILENT], "lost", 2),
        ([TERMINATED, SILENT], "lost", 1),
        ([SILENT, SILENT], "lost", None),
        ([waiting(unheard=[2, 3]), *(waiting() for _ in range(5))], "network", 2),
        ([waiting(unheard=[2, 3, 4, 5]), *(waiting() for _ in range(5))], "network", 0),
        ([waiting(unheard=[2], links_down=["ib0"]), waiting(), waiting()], "network", 0),
        ([TERMINATED, failed("crash", "victim")], "crash", 1),
    ],
)
def test_the_rank_at_fault_is_named_and_not_a_victim(ranks, kind, rank):
    outcome = judge(launch(*ranks))
    assert (outcome.exit, outcome.failure.kind, outcome.failure.rank) == (Exit.FAILED, kind, rank)
    assert outcome.failure.host == (None if rank is None else f"n{rank // 2}")


def test_a_confirmed_save_outranks_whatever_happens_to_the_ranks_after_it():
    assert judge(launch(SILENT, failed("killed"), saved=3, exit=Exit.FINISHED)).exit == 0


def test_sigterm_to_all_ranks_without_time_to_save_is_an_interruption():
    killed = launch(TERMINATED, failed("killed", "victim", terminated=1))
    assert judge(killed).exit == Exit.INTERRUPTED
    assert judge(killed, "Ctrl-C").exit == Exit.STOPPED


def test_the_watchdog_is_patient_in_long_phases_but_not_with_a_stopped_process():
    heartbeat = Heartbeat(watched=True)
    watchdog = Watchdog(heartbeat, schema.WatchdogSettings(timeout="10 s", startup_timeout="100 s"))

    def seconds_until_expiry(patient, frozen=False):
        heartbeat.beat("working", patient)
        watchdog.tick(0, False)
        return next(n for n in range(1, 999) if watchdog.tick(1, frozen) or watchdog.expired)

    assert seconds_until_expiry(patient=False) == 11
    assert seconds_until_expiry(patient=True) == 101
    assert seconds_until_expiry(patient=True, frozen=True) == 11
    heartbeat.beat("working")
    watchdog.tick(0, False)
    watchdog.tick(3600, False)  # the whole job was suspended
    assert not watchdog.expired


def test_a_sigkill_is_put_down_to_memory_only_if_the_kernel_counted_one():
    kinds = [diagnosis.of_exit(-9, Heartbeat(), "", False, oom).kind for oom in (True, False)]
    assert kinds == ["out_of_memory", "killed"]
