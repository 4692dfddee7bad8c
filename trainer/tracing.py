"""Tracing a task's own code into a graph, and looking at what the graph holds."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ringleader.trainer.compat.autograph import call_converted

STATEFUL_DRAWS = {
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
    return call_converted(function, *arguments)


def rows(batch: Any) -> int:
    return int(tf.nest.flatten(batch)[0].shape[0])


def stateful_draws(traced: tf.Graph) -> set[str]:
    """The random operations in a graph whose state no checkpoint can hold."""
    return operation_types(traced) & STATEFUL_DRAWS


def operation_types(traced: tf.Graph) -> set[str]:
    """Also those of the functions that it calls."""
    definition = traced.as_graph_def()
    nodes = [*definition.node, *(n for f in definition.library.function for n in f.node_def)]
    return {node.op for node in nodes}
