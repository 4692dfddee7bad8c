"""Single-process training in plain TensorFlow. It imports nothing of Ringleader or Keras."""

import numpy as np
import tensorflow as tf

from tests.fixtures import problem

KERNEL, BIAS, OUT_KERNEL, OUT_BIAS = problem.first_weights()


def batches(count, batch_size, steps):
    """The documented order: one NumPy permutation for each epoch, end to end."""
    epochs = range(-(-steps * batch_size // count))
    stream = np.concatenate([np.random.default_rng([0, e]).permutation(count) for e in epochs])
    return stream[: steps * batch_size].reshape(steps, batch_size)


def training_batches(steps, batch_size):
    data = problem.examples("train", 103)
    for indices in batches(103, batch_size, steps):
        yield {name: array[indices] for name, array in data.items()}


def variables(**more):
    start = problem.first_weights() | {f"model/{key}": value for key, value in more.items()}
    return {key: tf.Variable(value, dtype=tf.float32) for key, value in start.items()}


def as_arrays(weights):
    return {key: value.numpy() for key, value in weights.items()}


def hidden(weights, x):
    return tf.tanh(x @ weights[KERNEL] + weights[BIAS])


def head(weights, features):
    return (features @ weights[OUT_KERNEL] + weights[OUT_BIAS])[:, 0]


def errors(weights, data):
    return head(weights, hidden(weights, data["x"])) - data["y"]


def clipped(gradients, limit):
    """The gradients, and their global norm before clipping."""
    values, norm = tf.clip_by_global_norm(list(gradients.values()), limit)
    return dict(zip(gradients, values, strict=True)), float(norm)


class Sgd:
    def __init__(self, momentum=0.0, nesterov=False):
        self.momentum, self.nesterov, self.velocity = momentum, nesterov, {}

    def apply(self, weights, gradients, lr):
        for key, gradient in gradients.items():
            velocity = self.velocity[key] = (
                self.momentum * self.velocity.get(key, 0) - lr * gradient
            )
            ahead = self.momentum * velocity - lr * gradient
            weights[key].assign_add(ahead if self.nesterov else velocity)


class Adam:
    """With `decay`, AdamW; with `trust`, LAMB."""

    def __init__(self, decay=0.0, trust=False):
        self.decay, self.trust, self.steps, self.moments = decay, trust, 0, {}

    def apply(self, weights, gradients, lr):
        self.steps += 1
        fix_first, fix_second = 1 - 0.9**self.steps, 1 - 0.999**self.steps
        for key, gradient in gradients.items():
            gradient = tf.convert_to_tensor(gradient)
            first, second = self.moments.get(key, (0, 0))
            first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
            self.moments[key] = (first, second)
            if self.trust:
                move = first / fix_first / (tf.sqrt(second / fix_second) + 1e-7)
                move *= tf.norm(weights[key]) / tf.norm(move)
            else:
                move = fix_second**0.5 / fix_first * first / (tf.sqrt(second) + 1e-7)
            weights[key].assign(weights[key] * (1 - lr * self.decay) - lr * move)


def train_smooth(steps, batch_size, lr, optimizer=None, skip=()):
    """The final weights, and each step's loss. `lr` may be a function of the step."""
    weights, optimizer, losses = variables(), optimizer or Adam(), []
    for step, batch in enumerate(training_batches(steps, batch_size)):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(errors(weights, batch) ** 2)
        if step not in skip:
            rate = lr(step) if callable(lr) else lr
            optimizer.apply(weights, tape.gradient(loss, weights), rate)
        losses.append(float(loss))
    return as_arrays(weights), losses


def score_smooth(weights, split, count, first=None):
    data = {name: array[:first] for name, array in problem.examples(split, count).items()}
    error = errors(weights, data).numpy().astype("float64")
    return {
        "loss": np.mean(error**2),
        "mae": np.mean(np.abs(error)),
        "mean_id": np.mean(data["id"]),
        "positive_mae": np.mean(np.abs(error[data["y"] > 0])),
    }


def with_stand_ins(count, batch_size, steps, bad):
    """As documented: the first good item of those 0.618034, 2 x 0.618034, ... of an epoch ahead."""
    stream = []
    for position in range(steps * batch_size):
        epoch, place = divmod(position, count)
        order = np.random.default_rng([0, epoch]).permutation(count)
        tried = (order[(place + int(count * k * 0.618034)) % count] for k in range(33))
        stream.append(next(item for item in tried if item not in bad))
    return np.reshape(stream, (steps, batch_size))


def adversarial_losses(weights, batch):
    """The model's and its critic's."""
    guess = errors(weights, batch) + batch["y"]
    slope, offset = tf.unstack(weights["model/critic"])
    fake, real = slope * guess + offset, slope * batch["y"] + offset
    own = tf.reduce_mean((guess - batch["y"]) ** 2 + 0.1 * tf.nn.softplus(-fake))
    judge = tf.reduce_mean(tf.nn.softplus(fake) + tf.nn.softplus(-real))
    return own, judge
