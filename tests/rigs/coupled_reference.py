"""The tasks of tests/fixtures/coupled.py in one plain process, on whole batches, with SGD."""

import numpy as np
import tensorflow as tf

from tests.rigs.reference import (
    BIAS,
    KERNEL,
    as_arrays,
    head,
    hidden,
    training_batches,
    variables,
)

SCALE, QUEUE, HEAD = "model/log_scale", "model/queue", "model/head"
TEACHER = {KERNEL: "model/teacher/kernel", BIAS: "model/teacher/bias"}


def _unit(rows):
    return rows / tf.norm(rows, axis=-1, keepdims=True)


def _second_view(data):
    return data["x"] + np.roll(data["x"], 1, 1) / 2


def _taught(weights, data):
    return _unit(hidden({key: weights[slow] for key, slow in TEACHER.items()}, _second_view(data)))


def masked_language(weights, data):
    words, masked = (np.abs(data["x"]) * 100).astype(int) % 8, data["x"] > 1
    vectors = hidden(weights, np.eye(8, dtype="float32")[words] * ~masked[..., None])
    context = tf.roll(vectors, 1, 1) + tf.reduce_mean(vectors, 1, keepdims=True)
    guesses = tf.nn.log_softmax(context[masked] @ tf.transpose(weights[KERNEL]))
    return {"loss": -tf.reduce_mean(tf.gather(guesses, words[masked], batch_dims=1))}


def info_nce(weights, data):
    left, right = hidden(weights, data["x"]), hidden(weights, _second_view(data))
    logits = tf.exp(weights[SCALE]) * _unit(left) @ tf.transpose(_unit(right))
    contrast = -tf.reduce_mean(tf.linalg.diag_part(tf.nn.log_softmax(logits)))
    fit = tf.reduce_mean((head(weights, left) - data["y"]) ** 2)
    return {"contrast": contrast, "fit": fit, "small": tf.reduce_mean(left**2)}


def dice(weights, data):
    guess, truth = tf.sigmoid(3 * hidden(weights, data["x"])[:, :8]), data["x"] > 0.5
    overlap, guessed = tf.reduce_sum(guess[truth]), tf.reduce_sum(guess)
    return {"dice": 1 - 2 * overlap / (guessed + truth.sum()), "false": 1 - overlap / guessed}


def moco(weights, data):
    queries, keys = _unit(hidden(weights, data["x"])), _taught(weights, data)
    own = tf.reduce_sum(queries * keys, 1) * 2
    others = tf.reduce_sum(tf.exp(queries @ tf.transpose(weights[QUEUE]) * 2), 1)
    return {"loss": tf.reduce_mean(tf.math.log(tf.exp(own) + others) - own)}


def byol(weights, data):
    online = hidden(weights, data["x"])
    predicted = _unit(online + head(weights, online)[:, None])
    return {"loss": tf.reduce_mean(tf.reduce_sum((predicted - _taught(weights, data)) ** 2, 1))}


def train(loss, steps, batch_size, lr):
    """The last weights, and each step's terms."""
    weights, log = variables(**{"log_scale": 1.0} if loss is info_nce else {}), []
    trained = dict(weights)
    if loss in (moco, byol):
        weights |= {slow: tf.Variable(weights[key]) for key, slow in TEACHER.items()}
    if loss is moco:
        weights |= {QUEUE: tf.Variable(_unit(tf.eye(40, 16) + 0.1)), HEAD: tf.Variable(0)}
    for step, data in enumerate(training_batches(steps, batch_size)):
        with tf.GradientTape() as tape:
            terms = loss(weights, data)
            total = sum(terms.values())
        gradients = tape.gradient(total, trained, unconnected_gradients="zero")
        log.append({"loss": float(total)} | {name: float(x) for name, x in terms.items()})
        for key in _taught(weights, data) if loss is moco else ():
            weights[QUEUE][int(weights[HEAD]) % 40].assign(key)
            weights[HEAD].assign_add(1)
        for key, gradient in gradients.items():
            weights[key].assign_sub(lr * gradient)
        for key, slow in TEACHER.items() if loss in (moco, byol) else ():
            weights[slow].assign_add((weights[key] - weights[slow]) * (0.5 if step < 3 else 0.2))
    return as_arrays(weights), log
