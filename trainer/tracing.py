"""Tracing a task's own code into a graph, and looking at what the graph holds."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import xxhash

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
_COUNTED = {"token", "config_proto", "shared_name"}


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


def code_digest(traced: tf.Graph) -> bytes:
    """Of its operations, their wiring and their constants, without names that a process counts."""
    definition = traced.as_graph_def()
    called = sorted(_nodes_digest(function.node_def) for function in definition.library.function)
    digest = xxhash.xxh3_128(b"".join([_nodes_digest(definition.node), *called]))
    for outer, _ in traced.captures:
        if outer.dtype.is_numpy_compatible:
            value = np.asarray(outer)
            digest.update(
                repr(value.tolist()).encode() if value.dtype.hasobject else value.tobytes()
            )
    return digest.digest()


def _nodes_digest(nodes: Sequence[Any]) -> bytes:
    digest, places = xxhash.xxh3_128(), {node.name: place for place, node in enumerate(nodes)}
    for node in nodes:
        edges = (text.partition(":") for text in node.input if not text.startswith("^"))
        digest.update(repr((node.op, [(places.get(name), end) for name, _, end in edges])).encode())
        for name, value in sorted(node.attr.items()):
            if not (name.startswith("_") or name in _COUNTED or value.func.name or value.list.func):
                digest.update(value.SerializeToString(deterministic=True))
    return digest.digest()
