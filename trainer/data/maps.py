"""Applying a task's maps to one example, so that all that they draw follows from its seed."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import keras
import tensorflow as tf

from ringleader.trainer.compat import keras_tracing
from ringleader.trainer.compat.autograph import call_converted, unconverted
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.tracing import STATEFUL_DRAWS, operation_types

Transform = Callable[[Nest, tf.Tensor], Nest]

_SEED_RANGE = 1 << 31
_STATE_CHANGES = {"AssignVariableOp", "AssignAddVariableOp", "RngReadAndSkip"}


@dataclass(frozen=True)
class Unseeded:
    """A source's own first map, such as decoding. It is not counted, so it moves no map's seed."""

    function: Callable[[Nest], Nest]

    def __call__(self, example: Nest, seed: tf.Tensor) -> Nest:
        return self.function(example)


def seeded_count(transforms: Sequence[Transform]) -> int:
    return sum(not isinstance(transform, Unseeded) for transform in transforms)


def on_both(transform: Transform) -> Transform:
    """The same map, for each item of a pair."""
    if isinstance(transform, Unseeded):
        return Unseeded(lambda pair: tuple(map(transform.function, pair)))

    @unconverted
    def both(pair: Nest, seed: tf.Tensor) -> Nest:
        return call_map(transform, pair[0], seed), call_map(transform, pair[1], seed[::-1])

    return both


def call_map(transform: Transform, example: Nest, seed: tf.Tensor) -> Nest:
    if isinstance(transform, tf.types.experimental.PolymorphicFunction):
        transform = transform.python_function  # a trace that it kept would keep its seed too
    with keras_tracing.seeds_from(_KerasSeeds(seed)):
        return call_converted(transform, example, seed)


def apply_maps(transforms: Sequence[Transform], example: Nest, seed: tf.Tensor, done: int) -> Nest:
    for transform in transforms:
        if isinstance(transform, Unseeded):
            example = transform.function(example)
            continue
        done += 1  # two maps that draw from one seed would make the same draws
        example = call_map(transform, example, tf.bitwise.bitwise_xor(seed, [done * 0x3779B1, 0]))
    return example


def mixes_nothing(layers: Sequence[keras.Layer], split: str) -> str | None:
    """A warning, for data that has not been paired."""
    for layer in layers:
        if isinstance(layer, keras.layers.MixUp | keras.layers.CutMix):
            return (
                f"a map of the {split} data gets one example, so {type(layer).__name__} has no "
                "other to mix it with; use Data.paired, and stack the two in the map"
            )
    return None


def unrepeatable(traced: Sequence[tf.Graph], split: str) -> str | None:
    """A warning, if these maps draw from anything but the seed."""
    types = set().union(*map(operation_types, traced))
    harm = "which neither a resume nor another rank count repeats"
    if draws := types & STATEFUL_DRAWS:
        return (
            f"a map of the {split} data draws with tf.random ({', '.join(sorted(draws))}), {harm}; "
            "give its seed to tf.random.stateless_* or tf.image.stateless_*"
        )
    if types & _STATE_CHANGES:
        return (
            f"a map of the {split} data changes a variable, such as a random generator's, {harm}; "
            "draw from its seed, or call Keras's random layers outside any tf.function of your own"
        )
    return None


class _KerasSeeds:
    """Stands in for the states of Keras's generators while one map is traced.

    Layers that were given the same seed draw alike, as an image's and its mask's must.
    """

    def __init__(self, seed: tf.Tensor) -> None:
        self._seed, self._graph = seed, tf.compat.v1.get_default_graph()
        self._draws: Counter[keras.random.SeedGenerator | None] = Counter()

    def __call__(self, generator: keras.random.SeedGenerator | None) -> tf.Tensor | None:
        counters = keras_tracing.loop_counters(tf.compat.v1.get_default_graph(), self._graph)
        if counters is None:
            return None
        self._draws[generator] += 1
        given = keras_tracing.given_seed(generator) if generator else None
        stream = 2 * list(self._draws).index(generator) + 1 if given is None else 2 * given
        words = [(stream + 1) * 0x9E3779B1, self._draws[generator] * 0x85EBCA6B]
        seed = tf.bitwise.bitwise_xor(self._seed, [word % _SEED_RANGE for word in words])
        for counter in counters:
            seed = tf.bitwise.bitwise_and(tf.random.fold_in(seed, counter), _SEED_RANGE - 1)
        return seed
