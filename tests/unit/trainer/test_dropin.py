"""What an existing script is told when it uses the trainer wrongly, and a process by itself."""

import signal
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from ringleader import trainer
from ringleader.configs.errors import ApiError
from tests.fixtures.dropin import recipes
from tests.rigs.product import Run


def test_init_comes_first_and_not_after_tensorflow_has_started():
    with pytest.raises(ApiError, match=r"call trainer.init\(\) first"):
        trainer.rank()
    tf.constant(1.0)
    with pytest.raises(ApiError, match="too late to pin this rank's GPU"):
        trainer.init()


def test_a_plain_process_keeps_a_run_without_mpi_or_horovod(alone, tmp_path, monkeypatch):
    for name in ("mpi4py", "horovod"):
        monkeypatch.setitem(sys.modules, name, None)
    assert (trainer.rank(), trainer.size()) == (0, 1)
    keras.utils.set_random_seed(0)
    model, data = recipes.smooth("sgd"), recipes.batches(trainer, recipes.examples(41))
    callback = trainer.RunCallback(tmp_path, checkpoint_every=3)
    found = recipes.fit(trainer, model, data, epochs=1, callbacks=[callback])
    keras.utils.set_random_seed(0)
    assert found == recipes.fit(recipes.Plain, recipes.smooth("sgd"), data, epochs=1)
    run = Run(tmp_path)
    assert run.steps() == [3, 4]
    assert run.tensors()["model/model/dense/kernel"].tolist() == found["weights"][0]
    assert [(row["examples"], row["loss"]) for row in run.rows("train")] == [(41, *found["loss"])]


def test_shard_takes_every_nth_example_of_each_part(alone):
    alone.world.rank, alone.world.size = 1, 3
    x = np.arange(8)
    parts, names = trainer.shard(({"a": x, "b": [x, -x]}, list("abcdefgh")))
    assert (parts["a"].tolist(), parts["b"][1].tolist()) == ([1, 4, 7], [-1, -4, -7])
    assert names == ["b", "e", "h"]
    assert list(trainer.shard(tf.data.Dataset.range(8)).as_numpy_iterator()) == [1, 4, 7]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: trainer.RunCallback(checkpoint_every="5 mins later"), "is not a duration"),
        (lambda: trainer.RunCallback(checkpoint_every=0), "more than zero"),
        (lambda: trainer.RunCallback(monitor=len), "the name of a metric"),
        (lambda: trainer.RunCallback(mode="up"), "auto, min or max"),
        (lambda: trainer.shard(iter([1])), "not list_iterator"),
        (lambda: trainer.distribute(keras.layers.Dense(1)), "takes a Keras 3 model, not Dense"),
        (lambda: trainer.broadcast(keras.layers.Dense(1, name="top")), "top has no weights yet"),
        (lambda: trainer.broadcast([np.ones(2)]), "not ndarray"),
        (lambda: trainer.average_gradients([None], []), "1 gradients for 0 variables"),
        (
            lambda: recipes.smooth().fit(*recipes.examples(2), callbacks=[trainer.RunCallback()]),
            r"needs trainer.distribute\(model\)",
        ),
    ],
)
def test_a_mistake_is_named(alone, mistake, message):
    with pytest.raises(ApiError, match=message):
        mistake()


def test_a_sparse_gradient_serves_a_loop_that_was_written_for_a_dense_one(alone):
    table = tf.Variable(tf.ones([3, 1]))
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(tf.gather(table, [0, 2, 2]))
    (gradient,) = trainer.average_gradients(tape.gradient(total, [table]), [table])
    assert isinstance(gradient, tf.IndexedSlices)
    table.assign_sub(0.5 * gradient + gradient**2 / 2 - gradient[0])
    np.testing.assert_array_equal(table, [[1], [2], [-1]])
    assert gradient.numpy().tolist() == np.asarray(gradient).tolist() == [[1], [0], [2]]
    assert float(tf.function(tf.norm)(gradient)) == pytest.approx(5**0.5)


def test_a_keras_2_model_is_refused_with_both_ways_out(alone):
    tf_keras = pytest.importorskip("tf_keras")
    with pytest.raises(ApiError, match=r"`import keras`, or stay with Keras 2"):
        trainer.distribute(tf_keras.Sequential([tf_keras.layers.Dense(1)]))


def test_a_fit_that_fails_gives_back_the_folder_and_the_signals(alone, tmp_path):
    model, before = trainer.distribute(recipes.smooth("sgd")), signal.getsignal(signal.SIGTERM)
    run = trainer.RunCallback(tmp_path, checkpoint_every=1)
    fault = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: 1 / (2 - batch))
    with pytest.raises(ZeroDivisionError):
        model.fit(*recipes.examples(8), batch_size=2, verbose=0, callbacks=[run, fault])
    assert signal.getsignal(signal.SIGTERM) == before
    model.fit(*recipes.examples(8), batch_size=2, verbose=0, callbacks=[run])
    attempts = Run(tmp_path).record()["attempts"]
    assert [(each["first_step"], each["step"]) for each in attempts] == [(0, 3), (3, 4)]
