"""Hooks into Keras that act only on the thread, and in the block, that asks for them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from types import SimpleNamespace
from typing import Any

import keras
import tensorflow as tf
from keras.src.random import seed_generator

# Is given the generator, or None for the global one. Returns None to leave the draw to Keras.
NextSeed = Callable[[keras.random.SeedGenerator | None], tf.Tensor | None]

_next_seed: ContextVar[NextSeed | None] = ContextVar("next_seed", default=None)
_called: ContextVar[list[keras.Layer] | None] = ContextVar("called", default=None)


@contextmanager
def seeds_from(next_seed: NextSeed) -> Iterator[None]:
    with _set(_next_seed, next_seed):
        yield


@contextmanager
def layers_called(found: list[keras.Layer]) -> Iterator[None]:
    with _set(_called, found):
        yield


def given_seed(generator: keras.random.SeedGenerator) -> int | None:
    seed: int | None = generator._initial_seed
    return seed


def loop_counters(inner: tf.Graph, outer: tf.Graph) -> list[tf.Tensor] | None:
    """Of the loops between two graphs being traced. None if a tf.function lies between them."""
    counters = []
    while inner is not outer:
        if not getattr(inner, "is_control_flow_graph", False):
            return None
        if type(inner).__name__ == "WhileBodyFuncGraph":
            counters.append(inner.get_operations()[0].outputs[0])
        inner = inner.outer_graph
    return counters


@contextmanager
def _set(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    _install()
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@cache
def _install() -> None:
    own_next, own_global = seed_generator.SeedGenerator.next, seed_generator.global_seed_generator
    own_call = keras.Operation.__call__

    def next_seed(generator: Any, ordered: bool = True) -> Any:
        hook = _next_seed.get()
        if hook and (seed := hook(generator)) is not None:
            return tf.cast(seed, generator.state.dtype) if generator else seed
        with tf.init_scope():
            generator = generator or own_global()
        return own_next(generator, ordered)

    def global_generator() -> Any:
        # Making the real one would draw from Python's generator, and so change later weights.
        stand_in = SimpleNamespace(next=lambda ordered: next_seed(None, ordered))
        return stand_in if _next_seed.get() else own_global()

    @wraps(own_call)
    def call(operation: Any, *arguments: Any, **options: Any) -> Any:
        if (found := _called.get()) is not None and isinstance(operation, keras.Layer):
            found.append(operation)
        return own_call(operation, *arguments, **options)

    seed_generator.SeedGenerator.next = next_seed
    seed_generator.global_seed_generator = global_generator
    keras.Operation.__call__ = call
