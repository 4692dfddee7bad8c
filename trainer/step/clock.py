"""Times noted from inside the step, for the split of its seconds and for the watchdog."""

import time

import numpy as np
import tensorflow as tf

from ringleader.trainer.compat.tf_internals import is_deterministic


class HostValue:
    """A function's result would go back to the GPU, so it leaves a value for the host here."""

    def __init__(self) -> None:
        with tf.device("/cpu:0"):
            shape = tf.TensorShape(None)
            self._variable = tf.Variable(0.0, dtype=tf.float64, shape=shape, trainable=False)

    def assign(self, value: tf.Tensor) -> tf.Tensor:
        with tf.device("/cpu:0"):
            return self._variable.assign(value)

    def read(self) -> np.ndarray:
        with tf.device("/cpu:0"):  # or the value would take the way through the GPU's queue
            return np.asarray(self._variable.numpy())


def when_computed(tensors: list[tf.Tensor]) -> tf.Tensor:
    """The time once these exist. An edge from a GPU to the host waits for all of its queue."""
    with tf.control_dependencies(tensors), tf.device("/cpu:0"):
        return _now()


def when_queued(tensors: list[tf.Tensor], token: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A tensor of the GPU's that follows these, and the time once it has been given their work.

    `token` is any int32 that is no constant. Such a tensor stays in host memory even for a GPU's
    operation, and so reaches the host at once.
    """
    with tf.control_dependencies(tensors), tf.device("GPU:0"):
        queued = token + token
    with tf.device("/cpu:0"):
        return queued, when_computed([tf.square(queued)])


def _now() -> tf.Tensor:
    """With deterministic kernels, TensorFlow refuses its own clock. No result depends on it."""
    if is_deterministic():
        return tf.ensure_shape(tf.numpy_function(time.time, [], tf.float64), [])
    return tf.timestamp()
