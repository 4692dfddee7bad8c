"""What ranks note in order to compare it gets in no script's way."""

import enum
import os
import pickle
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.configs.schema import WatchdogSettings
from ringleader.trainer.keras_adapter import session as sessions
from ringleader.trainer.keras_adapter.checks.agreement import Agreement
from ringleader.trainer.keras_adapter.checks.fingerprint import fingerprint
from ringleader.trainer.keras_adapter.preprocessing import adapting, hooks
from ringleader.trainer.keras_adapter.sharding import shard


@pytest.fixture
def session(monkeypatch):
    """Of rank 0 of two."""
    world = SimpleNamespace(rank=0, size=2, heartbeat=Heartbeat())
    own = SimpleNamespace(world=world, agreement=Agreement(print), shards=set(), warn=print)
    monkeypatch.setattr(sessions, "_session", own)
    return own


def test_what_cannot_be_read_does_not_hide_what_can():
    class Closed:
        __slots__ = ()

        def __repr__(self):
            raise OSError

    def found(label):
        return fingerprint([Closed(), SimpleNamespace(library=os, label=label)])

    assert found(1) == found(1) != found(2)


def test_a_huge_dict_is_known_by_its_length():
    def found(value, length=200_000):
        return fingerprint(dict.fromkeys(range(length), value))

    assert found(1) == found(2) != found(1, 200_001)
    assert found(1, 9) != found(2, 9)


def test_batches_of_an_extension_type_are_told_apart():
    class Batch(tf.experimental.ExtensionType):
        rows: tf.Tensor

    assert fingerprint(Batch([1])) == fingerprint(Batch([1])) != fingerprint(Batch([2]))


def test_notes_can_be_sent_whatever_the_keys_of_the_data(session):
    shard({enum.Enum("Column", "x").x: np.arange(4)})
    assert len(pickle.loads(pickle.dumps(session.agreement.take()))) == 1


def test_a_pipeline_that_cannot_be_looked_into_is_still_sharded(session, monkeypatch):
    def too_deep(dataset):
        raise RecursionError

    monkeypatch.setattr("ringleader.trainer.compat.tf_data.PipelineFacts.of", too_deep)
    assert list(shard(tf.data.Dataset.range(4))) == [0, 2]


def test_the_iterator_of_a_sampled_pipeline_can_be_checkpointed(session, tmp_path):
    data = shard(tf.data.Dataset.from_tensor_slices(tf.ragged.constant([[n] for n in range(9)])))
    first, second = iter(data), iter(data)
    assert [int(next(first)[0]) for _ in range(3)] == [0, 2, 4]
    assert len(session.agreement.take()) == 2  # the pipeline, and its first elements
    tf.train.Checkpoint(rows=second).restore(tf.train.Checkpoint(rows=first).save(tmp_path / "c"))
    assert next(second) == [6]


def test_a_class_with_its_own_adapt_can_be_sent_to_a_process_that_is_no_rank(session, monkeypatch):
    cloudpickle = pytest.importorskip("cloudpickle")

    class Peak(keras.layers.Layer):
        def adapt(self, data):
            return max(data)

    hooks._wrap_own_adapt(Peak)
    assert Peak().adapt([1, 2]) == 2
    assert session.agreement.take(deferred=False) == []  # ranks that take no step may differ
    sent = cloudpickle.dumps(Peak)
    monkeypatch.setattr(sessions, "_session", None)
    assert pickle.loads(sent)().adapt([1, 3]) == 3


@pytest.mark.parametrize(("watched", "limit"), [(False, 60), (True, 5)])
def test_an_adapt_gives_up_waiting_well_before_the_watchdog_would(session, watched, limit):
    limits = []
    session.has_sharded, session.world.heartbeat.watched = True, watched
    session.loaded = SimpleNamespace(
        config=SimpleNamespace(watchdog=WatchdogSettings(timeout="20 s"))
    )
    session.roll_call = SimpleNamespace(all_come=lambda place, seconds, say: limits.append(seconds))
    assert adapting.meet(session, "layer", [1]) is None
    assert limits == [limit]
