"""Calling a task's own code inside a graph, with repeatable random draws."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ringleader.trainer.compat.keras_internals import global_seed_generator, raw
from ringleader.trainer.compat.tf_internals import with_autograph
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.state.naming import Inventory

_STATEFUL_DRAWS = {
    "RandomUniform",
    "RandomUniformInt",
    "RandomStandardNormal",
    "TruncatedNormal",
    "RandomShuffle",
    "Multinomial",
    "RandomGamma",
    "RandomPoissonV2",
}


def graph(function: Callable[..., Any], xla: bool = False) -> Any:
    """A tf.function of the trainer's own code, which AutoGraph would only make slower to trace."""
    return tf.function(function, autograph=False, jit_compile=xla or None)


def call_user(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a task's method as tf.function would, so that it may branch and loop on tensors."""
    try:
        return with_autograph(function)(*arguments)
    except Exception as error:
        # AutoGraph raises a copy of another type; a UsageError must stay one.
        original = error.__context__
        if type(error).__name__ == "StagingError" and isinstance(original, Exception):
            raise original from None
        raise


def rows(batch: Nest) -> int:
    return int(tf.nest.flatten(batch)[0].shape[0])


def stateful_draws(traced: tf.Graph) -> set[str]:
    """The random operations in a graph whose state no checkpoint can hold."""
    return operation_types(traced) & _STATEFUL_DRAWS


def operation_types(traced: tf.Graph) -> set[str]:
    """Also those of the functions that it calls."""
    definition = traced.as_graph_def()
    nodes = [*definition.node, *(n for f in definition.library.function for n in f.node_def)]
    return {node.op for node in nodes}


class Draws:
    """Seeds every Keras generator from the run's seed, the rank, the step and the micro-batch.

    Left alone, dropout draws the same mask on every rank, from a state that a resume would lose.
    """

    def __init__(self, inventory: Inventory, seed: int, rank: int, training: bool) -> None:
        generators: list[keras.random.SeedGenerator] = [
            *inventory.generators,
            global_seed_generator(),
        ]
        self._states = [raw(generator.state) for generator in generators]
        random = np.random.default_rng([seed, rank, training])
        self._keys = random.integers(1 << 30, size=(len(generators), 2))

    def reseed(self, step: tf.Tensor, piece: tf.Tensor) -> None:
        # A generator counts its own draws in its second word, so the step goes into the first.
        offset = tf.stack([tf.cast(step, tf.int64), tf.cast(piece, tf.int64) * 4099])
        for state, key in zip(self._states, self._keys, strict=True):
            state.assign(tf.cast((key + offset) % (1 << 30), state.dtype))
