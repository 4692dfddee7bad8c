"""A step as a graph for each kind of batch."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf

from ringleader.trainer.compat.tf_internals import flat_caller, leaf_paths
from ringleader.trainer.tracing import Compilable, TraceAgain


def traced(function: Callable[..., Any], xla: bool) -> Any:
    made = tf.function(function, autograph=False, reduce_retracing=True, jit_compile=xla)
    return Compilable(made) if xla else made


class Program:
    """Like a tf.function, but it matches its arguments to a graph only once for each shape."""

    def __init__(self, step: Callable[..., Any], xla: bool) -> None:
        self._step, self._xla = step, xla
        self._spoilt = False  # whether the function holds a graph that must never run
        self._function = traced(self._trace, xla)
        self._callers: dict[Hashable, Callable[[Sequence[tf.Tensor]], Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        if tf.config.functions_run_eagerly() and tf.executing_eagerly():
            return self._step(*arguments)
        leaves = tf.nest.flatten(arguments)
        tensors = [leaf for leaf in leaves if leaf is not None]
        if not (tf.executing_eagerly() and all(isinstance(x, tf.Tensor) for x in tensors)):
            self.concrete(*arguments)
            return self._function(*arguments)
        kinds = (None if x is None else (x.dtype, *x.shape) for x in leaves)
        key = (*leaf_paths(arguments), *kinds)
        if (call := self._callers.get(key)) is None:
            call = self._callers[key] = flat_caller(self.concrete(*arguments))
        return call(tensors)

    def concrete(self, *arguments: Any) -> Any:
        while True:
            found = self._function.get_concrete_function(*arguments)
            if not self._spoilt:
                return found
            self._function, self._spoilt = traced(self._trace, self._xla), False

    def _trace(self, *arguments: Any) -> Any:
        """A trace that raised would leave the variables that it has made without their values."""
        if self._spoilt:  # after making variables a tf.function traces again, and allows no more
            return None
        try:
            return self._step(*arguments)
        except TraceAgain:
            self._spoilt = True
            return None
