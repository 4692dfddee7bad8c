"""What trainer/compat assumes of how Keras reduces losses, holds metrics and cuts arrays."""

import keras
import numpy as np
import tensorflow as tf

from ringleader.trainer.compat import keras_fit, keras_losses

X = np.arange(12, dtype="float32").reshape(6, 2)


def test_a_loss_ends_in_the_function_that_is_replaced(monkeypatch):
    def reduce(values, /, **how):
        return values.shape, how["reduction"], how["sample_weight"], how["mask"].numpy().tolist()

    for module in keras_losses.REDUCING_MODULES:
        monkeypatch.setattr(module, keras_losses.REDUCE, reduce)
    names = ("SparseCategoricalCrossentropy", "SparseCategoricalFocalCrossentropy")
    for kind in filter(None, (getattr(keras.losses, name, None) for name in names)):
        owner = next(each for each in kind.__mro__ if "__call__" in vars(each))
        assert owner in keras_losses.CALLED_LOSSES
        loss = kind(from_logits=True, ignore_class=0, reduction="sum")
        assert loss(np.array([0, 1]), X[:2], 3) == ((2,), "sum", 3, [False, True])


def test_weights_are_masked_and_kerass_losses_are_known():
    merged = keras_losses.merged_weights([2, 3], tf.constant([False, True]), tf.float32)
    assert merged.numpy().tolist() == [0, 3]
    own = keras.losses.Huber()
    own.fn = lambda truth, guess: guess
    assert keras_losses.is_built_in(keras.losses.Huber()) and not keras_losses.is_built_in(own)


def test_added_losses_are_summed_by_one_method_and_compiled_metrics_are_found():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, kernel_regularizer="l2")])
    assert getattr(model, keras_losses.ADDED_LOSS)(tf.constant(X)) == X.sum()
    object.__setattr__(model, keras_losses.ADDED_LOSS, lambda values: tf.constant(7.0))
    model.compile(metrics=[mean := keras.metrics.MeanSquaredError()])
    assert model.compute_loss() == 7
    model.compute_metrics(X, X, X)
    assert mean in keras_fit.inner_metrics(model.metrics[1])
    mean.inner = keras.metrics.Sum()
    assert keras_fit.inner_metrics(mean) == [mean.inner]


def test_arrays_are_cut_and_datasets_are_not():
    arrays = ({"a": X}, tf.ragged.constant([[1]] * 6), None)
    assert keras_fit.can_cut(arrays) and not keras_fit.can_cut(tf.data.Dataset.range(2))
    x, y, weights = keras_fit.cut(arrays, slice(4, 6))
    assert (x["a"].tolist(), y.to_list(), weights) == (X[4:].tolist(), [[1], [1]], None)
