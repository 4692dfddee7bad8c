"""Three ranks of a script that have unequal data, or make unequal calls. Each rank is a thread."""

from concurrent.futures import ThreadPoolExecutor
from queue import Queue
from types import SimpleNamespace

import numpy as np
import pytest

from ringleader.cluster.guard.failures import RunFailure
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.trainer.distributed.rendezvous import Rendezvous
from ringleader.trainer.keras_adapter.checks.agreement import Agreement
from ringleader.trainer.keras_adapter.fit.logs import gather_logs, mean_logs
from ringleader.trainer.keras_adapter.fit.metrics import merge_metrics, split_metrics
from ringleader.trainer.keras_adapter.lockstep import Lockstep

RANKS = range(3)
PATIENCE = 60


class ThreadWorld:
    size = len(RANKS)

    def __init__(self, rank, queues):
        self.rank, self.queues, self.heartbeat = rank, queues, Heartbeat()

    def all_gather(self, value):
        for other in RANKS:
            self.queues[self.rank, other].put(value)
        return [self.queues[other, self.rank].get(timeout=PATIENCE) for other in RANKS]

    def gather(self, value):
        return self.all_gather(value) * (self.rank == 0)

    def broadcast(self, value):
        return self.all_gather(value)[0]

    def notify(self, notice):
        for other in RANKS[1:]:
            self.queues["notices", other].put(notice)

    def await_notice(self):
        return self.queues["notices", self.rank].get(timeout=PATIENCE)


def on_three(script):
    """What `script(session)` returns on each rank, or the failure that it raises."""
    queues = {(source, rank): Queue() for source in (*RANKS, "notices") for rank in RANKS}

    def run(rank):
        world, shares = ThreadWorld(rank, queues), []
        averager = SimpleNamespace(weigh=shares.append, shares=shares)
        session = SimpleNamespace(world=world, rendezvous=Rendezvous(world), averager=averager)
        session.agreement = Agreement(print)
        session.compare = session.agreement.compare
        try:
            return script(session)
        except RunFailure as error:
            return error.failure

    with ThreadPoolExecutor(len(RANKS)) as pool:
        return list(pool.map(run, RANKS))


def test_a_rank_that_runs_out_repeats_a_batch_at_no_weight_and_one_without_any_borrows():
    data = [[], [[1, 2, 3], [4]], [[5]]]

    def script(session):
        steps = Lockstep(session, map(np.array, data[session.world.rank]), False, set())
        return [step.local.tolist() for step in steps], session.averager.shares

    assert on_three(script) == [
        ([[1, 2, 3], [1, 2, 3]], [0, 0, None]),
        ([[1, 2, 3], [4]], [0.75, 1, None]),
        ([[5], [5]], [0.25, 0, None]),
    ]


def test_logs_are_weighted_by_examples_and_a_rank_without_any_has_no_say():
    logs = [
        {"loss": np.nan, "f1": [9, 9]},
        {"loss": 1.0, "f1": [0, 1]},
        {"loss": 5.0, "f1": [4, 1]},
    ]

    def script(session):
        rank = session.world.rank
        return mean_logs(gather_logs(session, logs[rank] | {"note": "text"}, [0, 3, 1][rank]))

    for found in on_three(script):
        assert (found["loss"], found["f1"].tolist(), found["note"]) == (2.0, [1, 1], "text")


def test_metric_variables_merge_as_their_aggregation_asks_and_split_back():
    import keras

    def script(session):
        own = [session.world.rank**2 + 1.0]
        kinds = ("sum", "mean", "only_first_replica")
        model = SimpleNamespace(
            metrics=[], metrics_variables=[keras.Variable(own, aggregation=k) for k in kinds]
        )
        merged = merge_metrics(session.world, model)
        split_metrics(session.world, model, merged)
        return np.concatenate(merged).tolist(), model.metrics_variables[0].numpy().item()

    assert on_three(script) == [([8, 8 / 3, 1], part) for part in (2, 3, 3)]


@pytest.mark.parametrize(
    ("odd_call", "kind", "cause"),
    [
        (lambda r: r.all_gather("evaluating"), "error", "rank 2 was evaluating while rank 0 was"),
        (Rendezvous.leave, "exit", "rank 2 ended while the others were training"),
    ],
)
def test_a_rank_that_does_something_else_is_named(odd_call, kind, cause):
    def script(session):
        if session.world.rank < 2:
            try:
                session.rendezvous.all_gather("training")
            finally:
                if kind == "exit":
                    session.rendezvous.leave()
        odd_call(session.rendezvous)

    for failure in on_three(script)[:2]:
        assert (failure.kind, failure.rank) == (kind, 2)
        assert cause in failure.cause
