import keras
import numpy as np
import pytest
import tensorflow as tf

from ringleader.cluster.guard.failures import RunFailure
from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.checkpoint.snapshot import StateCopy, digests
from ringleader.trainer.checkpoint.state import State, checksum
from ringleader.trainer.distributed.exchange import plan_groups
from ringleader.trainer.evaluation.whole_set import f_scores
from ringleader.trainer.step.seeds import RankSeeds
from ringleader.trainer.tracking.timing import Stopwatch


class Block(keras.Layer):
    def __init__(self):
        super().__init__()
        self.gain = self.add_weight(shape=(), initializer="ones")
        self.paths = [keras.layers.Dense(2, use_bias=False) for _ in range(2)]
        self.drop = keras.layers.Dropout(0.5)

    def call(self, x, training=False):
        return self.drop(self.paths[0](x) + self.paths[1](x), training=training) * self.gain


def attributes():
    entry = keras.Input((3,))
    first = keras.layers.Dense(3, use_bias=False)
    exit = keras.layers.Dense(1, name="head")(Block()(keras.layers.Dense(3)(first(entry))))
    return {
        "net": keras.Model(entry, exit),
        "shared": first,
        "more": {"t": tf.Variable(1.0)},
        "n": 3,
    }


def test_keys_do_not_depend_on_what_the_process_built_before():
    expected = [
        "net/dense/kernel",
        "net/dense_1/kernel",
        "net/dense_1/bias",
        "net/block/variable",
        "net/block/paths/0/kernel",
        "net/block/paths/1/kernel",
        "net/head/kernel",
        "net/head/bias",
        "more/t",
    ]
    assert list(Inventory.of(attributes()).weights) == expected
    assert list(Inventory.of(attributes()).weights) == expected


def test_dropout_masks_depend_on_seed_rank_step_and_micro_batch_alone():
    layer = keras.layers.Dropout(0.5)
    inventory = Inventory.of({"drop": layer})

    def mask(seed=0, rank=0, step=0, piece=0):
        RankSeeds(inventory, seed, rank, training=True).reseed(
            tf.constant(step), tf.constant(piece)
        )
        return layer(tf.ones(64), training=True).numpy().tobytes()

    assert len({mask(), mask(seed=1), mask(rank=1), mask(step=1), mask(piece=1)}) == 5
    assert mask(step=1) == mask(step=1)


def test_a_snapshot_blames_the_odd_replica_and_refuses_non_finite_values():
    weight, mask = tf.Variable([1.0, 2.0]), tf.Variable([-np.inf], trainable=False)
    state, snapshot = State({"weight": weight, "mask": mask}), StateCopy()
    usual = digests(state)
    weight.assign([1.0, np.nextafter(np.float32(2), np.float32(3))])
    snapshot.take(state)
    snapshot.check(5, [digests(state)])
    with pytest.raises(RunFailure) as drift:
        snapshot.check(5, [usual, usual])
    assert (drift.value.failure.kind, drift.value.failure.rank) == ("drift", 0)
    mask.assign([np.nan])
    snapshot.take(state)
    with pytest.raises(RunFailure, match="model/mask is not finite"):
        snapshot.check(5, [])


def test_groups_follow_sizes_and_types_from_the_last_tensor_back():
    tensors = [(40, "f"), (8, "h"), (500, "f"), (40, "f"), (40, "f")]
    assert plan_groups(tensors, limit=100) == [[4, 3], [2], [1], [0]]


def test_the_stopwatch_leaves_out_start_up_and_pauses():
    now = [0.0]
    stopwatch = Stopwatch(100.0, lambda: now[0])
    now[0] = 5
    stopwatch.start()
    now[0] = 7
    with stopwatch.paused("saving"):
        now[0] = 17
    now[0] = 18
    assert (stopwatch.elapsed, stopwatch.spent["saving"]) == (103, 10)


def test_f_scores_average_over_the_classes_that_occur():
    metric = f_scores(np.array([0, 0, 0, 3]), np.array([0, 0, 3, 3]))
    expected = {"precision": 3 / 4, "recall": 5 / 6, "f": (4 / 5 + 2 / 3) / 2, "micro_f": 3 / 4}
    assert metric.compute(*metric.tensors) == pytest.approx(expected)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64"])
def test_the_checksum_for_a_gpu_is_that_of_the_bytes_and_sees_last_bits_that_cancel(dtype):
    values = np.arange(1, 16).astype(dtype).reshape(3, 5)
    words = np.frombuffer(values.tobytes().ljust(128, b"\0"), np.int64)
    assert checksum(tf.Variable(values)).numpy().tolist() == [words.sum(), (words * words).sum()]
    bits = values.view(f"i{values.itemsize}")
    bits[0, 0], bits[0, 4] = bits[0, 0] + 1, bits[0, 4] - 1
    assert checksum(tf.Variable(values))[1] != (words * words).sum()
