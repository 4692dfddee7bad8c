"""What a script is told when its step cannot be made that of the joined batch; sparse updates."""

from collections import OrderedDict, namedtuple

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

from ringleader.configs.errors import ApiError
from ringleader.trainer.compat.keras_fit import quick_reader, slice_without_autotuning
from ringleader.trainer.keras_adapter import sparse
from ringleader.trainer.keras_adapter.fit.arguments import split_off_validation
from ringleader.trainer.keras_adapter.fit.step.joint_step import JointStep
from ringleader.trainer.step.xla import adds_up

X = np.float32([[1, 2], [0, 0], [3, 4]])


@pytest.fixture
def told(alone, capsys):
    """The warnings that tracing a step gives."""

    def trace(loss="mse", middle=(), xla=False, step="train_step", **options):
        model = keras.Sequential([keras.Input((2,)), layers.Dense(2), *middle])
        model.compile("sgd", loss, **options)
        alone.averager.hook(model.optimizer)
        joint = JointStep(alone, model, getattr(model, step), xla)
        tf.function(joint, autograph=False).get_concrete_function((X, X))
        return capsys.readouterr().out

    return trace


class Adding(layers.Layer):
    def __init__(self, term):
        super().__init__()
        self.term = term

    def call(self, x):
        self.add_loss(self.term(x))
        return x


@tf.function
def in_a_function(truth, guess):
    return OWN(truth, guess)


def masked_mean(truth, guess):
    mask = ops.cast(truth != 0, "float32")
    return ops.sum(mask * (truth - guess) ** 2) / ops.sum(mask)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (
            {"loss": keras.losses.Dice()},
            "no mean over examples (see its operation compile_loss/dice",
        ),
        ({"loss": masked_mean}, "compile_loss/masked_mean/truediv"),
        ({"middle": [Adding(ops.sum)]}, "/Sum) and each rank computes it from its own batch"),
        (
            {"middle": [Adding(lambda x: keras.losses.Huber(reduction="sum")(x, -x))]},
            "the loss huber_loss sums over one rank's batch",
        ),
        (
            {"loss": in_a_function},
            "the loss own is computed in a tf.function",
        ),
    ],
)
def test_a_loss_that_cannot_be_weighed_is_named(told, options, named):
    assert named in told(**options)


class Own(keras.Loss):
    def call(self, truth, guess):
        return truth - guess


OWN = Own(name="own")


def test_means_and_penalties_on_weights_get_no_warning(told):
    terms = [ops.mean, lambda x: 0.1 * ops.sum(x) / ops.cast(ops.shape(x)[0], "float32")]
    dense = layers.Dense(2, kernel_regularizer="l2", activity_regularizer="l2")
    middle = [dense, *map(Adding, terms)]
    assert told(lambda truth, guess: ops.mean(OWN(truth, guess)), middle, metrics=["mae"]) == ""


def test_a_step_whose_counting_would_have_effects_goes_without_xla(told):
    calls = tf.Variable(0.0, trainable=False)
    counting = Adding(lambda x: 0 * calls.assign_add(1))
    assert "cannot be counted ahead" in told(OWN, [counting], xla=True, step="test_step")
    assert told(OWN, xla=True, step="test_step") == ""


class Kept(keras.Metric):
    def __init__(self, name, update, **options):
        super().__init__(name=name)
        self.update, self.value = update, self.add_variable((), "zeros", **options)

    def update_state(self, truth, guess, sample_weight=None):
        self.update(self.value, guess)

    def result(self):
        return self.value * 1


def test_only_metrics_that_cannot_be_joined_are_named(told):
    def fading(value, x):
        value.assign(0.9 * value + ops.mean(x))

    metrics = [
        Kept("fading", fading),
        Kept("last", lambda value, x: value.assign(ops.mean(x))),
        Kept("running", lambda value, x: value.assign_add(ops.mean(x) - value)),
        Kept("roots", lambda value, x: value.assign_add(ops.sqrt(ops.mean(x)))),
        Kept("hidden", lambda value, x: tf.function(lambda: value.assign_add(ops.sum(x)))()),
        masked_mean,
        Kept("declared", fading, aggregation="mean"),
        Kept("total", lambda value, x: value.assign(ops.sum(x) + value + 1)),
        keras.metrics.MeanMetricWrapper(lambda truth, guess: ops.mean(guess), name="mean"),
    ]
    named = [line.split()[3] for line in told(metrics=metrics, step="test_step").splitlines()]
    assert named == ["fading", "last", "running", "roots", "hidden", "masked_mean"]


def test_only_kerass_own_slicing_of_arrays_goes_without_autotuning():
    from keras.src.backend.tensorflow.trainer import TFEpochIterator

    def autotunes(data):
        source = TFEpochIterator(tf.distribute.get_strategy(), data)
        slice_without_autotuning(source)
        return source._get_iterator().options().autotune.enabled is not False

    assert not autotunes(X)
    assert autotunes(tf.data.Dataset.from_tensors(X))


def test_the_quick_reader_gives_the_batches_that_tf_data_gives():
    pair = namedtuple("pair", "z a")
    nested = ({"z": X, "a": X + 1}, OrderedDict(z=X + 2, a=X + 3), pair(X + 4, X + 5))
    data = tf.data.Dataset.from_tensor_slices(nested).batch(2)
    for found, expected in zip(quick_reader(iter(data)), data, strict=True):
        tf.nest.map_structure(np.testing.assert_array_equal, found, expected)
    for other in (None, tf.ragged.constant([[1], []])):
        assert quick_reader(iter(tf.data.Dataset.from_tensors((X, other)))) is None


def test_a_split_that_leaves_no_training_data_is_refused(alone):
    with pytest.raises(ApiError, match=r"validation_split=0\.9 of 3 examples leaves none"):
        split_off_validation(alone, {"x": X, "validation_split": 0.9})


@pytest.mark.parametrize("kind", [keras.optimizers.Adam, keras.optimizers.Adagrad])
def test_an_update_for_gpus_has_the_same_bits_in_any_order_of_slices(kind, monkeypatch):
    random = np.random.default_rng(0)
    values = np.float32(random.normal(size=(500, 3)) * [1e-9, 1, 1e9])
    rows, shuffled = random.integers(4, size=500), random.permutation(500)

    def updated(order):
        table, optimizer = keras.Variable(np.zeros((5, 3), "float32")), kind()
        optimizer.build([table])
        slices = tf.IndexedSlices(*map(tf.constant, (values[order], rows[order], [5, 3])))
        update = tf.function(lambda: optimizer.apply([slices], [table]), autograph=False)
        update()
        state = np.stack([each.numpy() for each in (table, *optimizer.variables[2:])])
        return state, update.get_concrete_function().graph

    plain, _ = updated(...)
    assert not np.array_equal(plain, updated(shuffled)[0])
    for name in ("apply", "assign_add", "assign_sub"):  # to have them restored
        monkeypatch.setattr(keras.optimizers.Optimizer, name, getattr(keras.Optimizer, name))
    sparse.keep_updates_identical.__wrapped__()
    found, graph = updated(...)
    np.testing.assert_array_equal(found, updated(shuffled)[0])
    np.testing.assert_allclose(found, plain, 1e-4)
    assert not adds_up(graph), "it would go without XLA"


def test_padding_leaves_few_lengths_and_the_same_gradient():
    lengths = set()
    for count in range(100, 200, 9):
        own = tf.IndexedSlices(tf.ones((count, 1)), tf.range(count) % 2, tf.constant([2, 1]))
        lengths.add(len((more := sparse.padded(own)).indices))
        np.testing.assert_array_equal(tf.convert_to_tensor(more), tf.convert_to_tensor(own))
    assert len(lengths) <= 5 and max(lengths) <= 1.25 * 199


TABLE, IDS = tf.Variable(tf.ones((9, 2))), tf.constant([[0, 1, 1], [2, 0, 1]])


@pytest.mark.parametrize(
    ("ids", "places"),
    [
        (lambda x: x, None),
        (lambda x: tf.range(tf.shape(x)[1])[None], [0, 1, 2]),
        (lambda x: IDS, [0, 1, 2, 3, 4, 5]),
        (lambda x: tf.broadcast_to(tf.range(3), tf.shape(x)), [-1] * 6),
        (lambda x: tf.unique(x[0])[0], [0, 0]),
    ],
    ids=["tokens", "positions", "a fixed table", "positions for each example", "distinct"],
)
def test_a_lookup_for_the_whole_batch_is_told_from_an_examples_own(ids, places):
    @tf.function(autograph=False)
    def found(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.gather(TABLE, ids(x)))
        return sparse.Lookups.of(tape.gradient(loss, TABLE)).places

    result = found(IDS)
    assert (None if result is None else result.numpy().tolist()) == places
