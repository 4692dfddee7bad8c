"""Capsules: vectors whose length says that something is there, and routing between them."""

from typing import Any

import keras
import tensorflow as tf

_TINY = 1e-9  # the square root has no gradient at zero


def length(vectors: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.reduce_sum(tf.square(vectors), axis=-1) + _TINY)


def squash(vectors: tf.Tensor) -> tf.Tensor:
    """Keeps each vector's direction, and turns a length of x into x² / (1 + x²)."""
    square = tf.reduce_sum(tf.square(vectors), axis=-1, keepdims=True)
    return vectors * (square / ((1 + square) * tf.sqrt(square + _TINY)))


def route(votes: tf.Tensor, rounds: int) -> tf.Tensor:
    """From votes of shape (examples, inputs, outputs, size) to (examples, outputs, size)."""

    def outcome(votes: tf.Tensor, agreement: tf.Tensor) -> tf.Tensor:
        return squash(tf.reduce_sum(tf.nn.softmax(agreement)[..., None] * votes, axis=1))

    # The couplings are found, not learned: only the last round passes gradients.
    fixed = tf.stop_gradient(votes)
    agreement = tf.zeros_like(fixed[..., 0])
    for _ in range(rounds - 1):
        agreement += tf.reduce_sum(fixed * outcome(fixed, agreement)[:, None], axis=-1)
    return outcome(votes, agreement)


class Squash(keras.layers.Layer):
    def call(self, vectors: tf.Tensor) -> tf.Tensor:
        return squash(vectors)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape


class Routed(keras.layers.Layer):
    """`count` capsules of `size`. Every input capsule casts a vote, times `gain`, for each."""

    def __init__(
        self, count: int, size: int, rounds: int, stddev: float, gain: float = 1.0, **options: Any
    ) -> None:
        super().__init__(**options)
        self.count, self.size, self.rounds = count, size, rounds
        self.stddev, self.gain = stddev, gain

    def build(self, shape: Any) -> None:
        self.kernel = self.add_weight(
            name="kernel",
            shape=(shape[1], self.count, self.size, shape[2]),
            initializer=keras.initializers.TruncatedNormal(stddev=self.stddev),
        )

    def call(self, capsules: tf.Tensor) -> tf.Tensor:
        return route(tf.einsum("bid,ijkd->bijk", capsules * self.gain, self.kernel), self.rounds)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape[0], self.count, self.size
