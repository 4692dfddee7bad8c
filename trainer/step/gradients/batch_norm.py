"""Batch norm over the global batch, in place of each rank's own slice."""

from collections.abc import Callable, Iterable
from functools import partial

import keras
import tensorflow as tf

from ringleader.trainer.compat.keras_internals import local_moments, replace_moments
from ringleader.trainer.distributed.collectives import Collectives


def synchronised_layers(layers: Iterable[keras.Layer], every: bool) -> list[keras.Layer]:
    """Keras's own `synchronized=True` would silently do nothing here, so it counts too."""
    batch_norms = [x for x in layers if isinstance(x, keras.layers.BatchNormalization)]
    return [layer for layer in batch_norms if layer.trainable and (every or layer.synchronized)]


def synchronise(
    layer: keras.Layer, collectives: Collectives, share: tf.Variable | None = None
) -> None:
    """`share` is what this rank's gradients will be multiplied by, if not its loss already.

    At zero, its batch only stands in for a missing one, and counts for nothing.
    """
    replace_moments(layer, partial(_global_moments, layer, collectives, share))


def _global_moments(
    layer: keras.Layer,
    collectives: Collectives,
    share: tf.Variable | None,
    inputs: tf.Tensor,
    mask: tf.Tensor | None,
) -> tuple[tf.Tensor, tf.Tensor]:
    weight = tf.constant(1, tf.float64) if share is None else share.read_value()

    def backward(up: tf.Tensor) -> tf.Tensor:
        return tf.math.divide_no_nan(collectives.sum_group([up * weight])[0], weight)

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def total(value: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        return collectives.sum_group([value])[0], backward

    mean, variance = local_moments(layer)(inputs, mask)
    if mask is None:
        count = tf.cast(tf.size(inputs, tf.int64) // tf.size(mean, tf.int64), tf.float64)
    else:
        count = tf.reduce_sum(tf.cast(mask, tf.float64))
    # In float64, so that subtracting the squared mean cancels no digits that matter.
    mean, variance = (tf.cast(tf.reshape(x, [-1]), tf.float64) for x in (mean, variance))
    sums = total(tf.sign(weight) * count * tf.stack([mean, variance + mean**2, tf.ones_like(mean)]))
    mean = tf.math.divide_no_nan(sums[0], sums[2])
    variance = tf.maximum(tf.math.divide_no_nan(sums[1], sums[2]) - mean**2, 0)
    return tf.cast(mean, inputs.dtype), tf.cast(variance, inputs.dtype)
