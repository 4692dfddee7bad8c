"""Single-process training in plain TensorFlow. It imports nothing of Ringleader or Keras."""

import numpy as np
import tensorflow as tf

from tests.fixtures import problem


def batches(count, batch_size, steps, seed=0):
    """The documented order: one NumPy permutation for each epoch, end to end."""
    epochs = -(-steps * batch_size // count)
    stream = np.concatenate(
        [np.random.default_rng([seed, e]).permutation(count) for e in range(epochs)]
    )
    return stream[: steps * batch_size].reshape(steps, batch_size)


def errors(weights, data):
    kernel, bias, out_kernel, out_bias = (weights[key] for key in problem.first_weights())
    return (tf.tanh(data["x"] @ kernel + bias) @ out_kernel + out_bias)[:, 0] - data["y"]


class Adam:
    def __init__(self, epsilon=1e-7):
        self.epsilon, self.steps, self.moments = epsilon, 0, {}

    def apply(self, weights, gradients, lr):
        self.steps += 1
        rate = lr * np.sqrt(1 - 0.999**self.steps) / (1 - 0.9**self.steps)
        for key, gradient in gradients.items():
            first, second = self.moments.get(key, (0, 0))
            first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
            self.moments[key] = (first, second)
            weights[key].assign_sub(float(rate) * first / (tf.sqrt(second) + self.epsilon))


def train_smooth(steps, batch_size, lr, count=103):
    """The final weights, and each step's loss."""
    data = problem.examples("train", count)
    weights = {key: tf.Variable(value) for key, value in problem.first_weights().items()}
    adam, losses = Adam(), []
    for indices in batches(count, batch_size, steps):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(errors(weights, {k: v[indices] for k, v in data.items()}) ** 2)
        adam.apply(weights, tape.gradient(loss, weights), lr)
        losses.append(float(loss))
    return {key: value.numpy() for key, value in weights.items()}, losses


def score_smooth(weights, split, count):
    data = problem.examples(split, count)
    error = errors(weights, data).numpy().astype("float64")
    return {
        "loss": np.mean(error**2),
        "mae": np.mean(np.abs(error)),
        "mean_id": (count - 1) / 2,
        "positive_mae": np.mean(np.abs(error[data["y"] > 0])),
    }
