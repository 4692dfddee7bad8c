"""Tracing a task's own code into a graph, and looking at what the graph holds."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ringleader.trainer.compat.tf_internals import with_autograph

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


def rows(batch: Any) -> int:
    return int(tf.nest.flatten(batch)[0].shape[0])


def stateful_draws(traced: tf.Graph) -> set[str]:
    """The random operations in a graph whose state no checkpoint can hold."""
    return operation_types(traced) & _STATEFUL_DRAWS


def operation_types(traced: tf.Graph) -> set[str]:
    """Also those of the functions that it calls."""
    definition = traced.as_graph_def()
    nodes = [*definition.node, *(n for f in definition.library.function for n in f.node_def)]
    return {node.op for node in nodes}
