"""Three ranks that do not all come to the same place. Each rank is a thread."""

from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from threading import Barrier
from types import SimpleNamespace

import pytest

from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.trainer.distributed import roll_call

RANKS = range(3)
PATIENCE = 60


def on_three(script):
    boxes = [SimpleQueue() for _ in RANKS]

    def run(rank):
        world = SimpleNamespace(rank=rank, size=len(RANKS), heartbeat=Heartbeat())
        world.post = lambda other, message: boxes[other].put(message)
        world.collect = lambda: None if boxes[rank].empty() else boxes[rank].get()
        return script(rank, roll_call.RollCall(world))

    with ThreadPoolExecutor(len(RANKS)) as pool:
        return list(pool.map(run, RANKS))


@pytest.mark.parametrize("late", RANKS)
def test_a_late_rank_gets_the_same_answer_and_the_next_visit_is_joint(late, monkeypatch):
    monkeypatch.setattr(roll_call, "_SHORTEST_SECONDS", PATIENCE)
    barrier = Barrier(len(RANKS), timeout=PATIENCE)

    def script(rank, roll):
        if rank == late:
            barrier.wait()
        first = roll.all_come("here", PATIENCE if rank == late else 0.01, print)
        if rank != late:
            barrier.wait()
        return first, roll.all_come("here", PATIENCE, print)

    assert on_three(script) == [(False, True)] * 3


def test_ranks_agree_even_if_the_time_runs_out_as_they_meet():
    barrier = Barrier(len(RANKS), timeout=PATIENCE)

    def visit(roll, number):
        barrier.wait()
        return roll.all_come("here", number * 0.00005, print)

    first, *others = on_three(lambda rank, roll: [visit(roll, number) for number in range(60)])
    assert others == [first, first]


def test_each_wait_in_vain_shortens_the_next(monkeypatch):
    monkeypatch.setattr(roll_call, "_SILENT_SECONDS", 0)
    monkeypatch.setattr(roll_call, "_SHORTEST_SECONDS", 2)
    ticks = iter(range(10**6))
    clock = SimpleNamespace(monotonic=lambda: next(ticks), sleep=lambda seconds: None)
    monkeypatch.setattr(roll_call, "time", clock)
    limits = []
    on_three(lambda rank, roll: rank or [roll.all_come(n, 64, limits.append) for n in range(5)])
    assert limits == [64, 16, 4, 2, 2]
