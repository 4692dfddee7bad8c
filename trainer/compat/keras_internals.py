"""The private names of Keras's variables, layers and optimizers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.random import seed_generator
from keras.src.utils.naming import to_snake_case

Moments = Callable[[tf.Tensor, tf.Tensor | None], tuple[tf.Tensor, tf.Tensor]]


def raw(variable: Any) -> tf.Variable:
    """TensorFlow's own variable, without Keras's wrapper and its casts."""
    return variable._value if isinstance(variable, keras.Variable) else variable


def serve_numpy_1() -> None:
    """Keras 3.16 hands `np.array` a `copy` that only NumPy 2 takes, and so cannot save a model."""
    if np.__version__.startswith("1."):
        keras.Variable.__array__ = lambda self, dtype=None: np.asarray(self.numpy(), dtype)


def global_seed_generator() -> keras.random.SeedGenerator:
    """What keras.random draws from when it is given no seed."""
    return seed_generator.global_seed_generator()


def default_name(layer: keras.Layer) -> str:
    """What Keras calls it if it is given no name, less the number."""
    return str(to_snake_case(type(layer).__name__))


def own_variables(layer: keras.Layer) -> list[keras.Variable]:
    """Without those of the layers in it, as for the next two."""
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def own_seed_generators(layer: keras.Layer) -> list[keras.random.SeedGenerator]:
    return list(layer._seed_generators)


def own_losses(layer: keras.Layer) -> list[tf.Tensor]:
    """The list itself to which `add_loss` appends."""
    losses: list[tf.Tensor] = layer._losses
    return losses


def has_mask(tensor: tf.Tensor) -> bool:
    return getattr(tensor, "_keras_mask", None) is not None


def sublayers(layer: keras.Layer, recursive: bool = True) -> list[keras.Layer]:
    return list(layer._flatten_layers(include_self=False, recursive=recursive))


def declared_inputs(model: keras.Model) -> Any:
    """In their nesting, also for a Sequential model; None for a subclassed one."""
    return getattr(getattr(model, "_functional", model), "_inputs_struct", None)


def optimized_variables(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """Those that it was built for."""
    return list(optimizer._trainable_variables)


@contextmanager
def scalars_read_once(optimizer: keras.Optimizer) -> Iterator[None]:
    """For tracing one update, once its rate has been assigned.

    Keras reads the rate and the count anew for each variable. TensorFlow never merges two reads,
    and so would work out what follows from them, such as Adam's bias correction, for each.
    """
    scalars = [optimizer._iterations, optimizer._learning_rate]
    variables = [raw(x) for x in scalars if isinstance(x, keras.Variable)]
    for variable in variables:
        variable._cached_value = variable.read_value()
    try:
        yield
    finally:
        for variable in variables:
            variable._cached_value = None


def local_moments(batch_norm: keras.Layer) -> Moments:
    """Keras's own mean and variance of a batch, whatever `replace_moments` has done."""
    return lambda inputs, mask: type(batch_norm)._moments(batch_norm, inputs, mask)


def replace_moments(batch_norm: keras.Layer, moments: Moments) -> None:
    batch_norm._moments = moments


@contextmanager
def recorded_moments(batch_norms: Sequence[keras.Layer]) -> Iterator[list[tuple[Any, tf.Tensor]]]:
    """Each mean and variance of a batch that they compute in the block, with its layer."""
    found: list[tuple[Any, tf.Tensor]] = []
    earlier = [layer._moments for layer in batch_norms]

    def recording(layer: keras.Layer, moments: Moments, *arguments: Any) -> Any:
        pair = moments(*arguments)
        found.extend((layer, tensor) for tensor in pair)
        return pair

    for layer, moments in zip(batch_norms, earlier, strict=True):
        replace_moments(layer, partial(recording, layer, moments))
    try:
        yield found
    finally:
        for layer, moments in zip(batch_norms, earlier, strict=True):
            replace_moments(layer, moments)


def is_keras_2(value: object) -> bool:
    return any(kind.__module__.startswith("tf_keras.") for kind in type(value).__mro__)
