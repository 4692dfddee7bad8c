"""Tracing a task's own code into a graph, and looking at what the graph holds."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import tensorflow as tf

from ringleader.configs.errors import ApiError
from ringleader.trainer.compat.autograph import call_converted, call_plainly
from ringleader.trainer.compat.function_names import named_after

PYTHON_CALLS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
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
# The code of the functions that branch or loop on tensors.
_need_autograph: set[object] = set()


class TraceAgain(Exception):
    """Half a graph was traced in a way that has turned out not to do."""


class _Graph:
    def __init__(self, function: Any) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        return self._traced(self._function, arguments)

    def get_concrete_function(self, *arguments: Any) -> Any:
        return self._traced(self._function.get_concrete_function, arguments)

    def _traced(self, method: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        while True:
            with suppress(TraceAgain):
                return method(*arguments)


class Compilable(_Graph):
    """Around a tf.function for XLA, so that a later attempt finds what this one compiled.

    For that, the function must also hold no rank's number as a constant.
    """

    def _traced(self, method: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        def describe() -> str:
            shapes = [getattr(x, "shape", None) for x in tf.nest.flatten(arguments)]
            return f"{getattr(self._function, '__name__', '')} {shapes}"

        with named_after(describe):
            return super()._traced(method, arguments)


def graph(function: Callable[..., Any], xla: bool = False, **attributes: bool) -> Any:
    """A tf.function of the trainer's own code, which AutoGraph would only make slower to trace."""
    traced = tf.function(
        function, autograph=False, jit_compile=xla or None, experimental_attributes=attributes
    )
    return Compilable(traced) if xla else _Graph(traced)


def call_user(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a task's method inside a `graph`, so that it may branch and loop on tensors.

    AutoGraph changes the meaning of some plain Python, so only what fails without it gets it.
    """
    key = getattr(function, "__code__", type(function))
    if key in _need_autograph:
        return call_converted(function, *arguments)
    try:
        return call_plainly(function, *arguments)
    except TypeError:  # of a tensor as a condition, or given to len, range or int
        _need_autograph.add(key)
        raise TraceAgain from None


def rows(batch: Any) -> int:
    return int(tf.nest.flatten(batch)[0].shape[0])


def stateful_draws(traced: tf.Graph) -> set[str]:
    """The random operations in a graph whose state no checkpoint can hold."""
    return operation_types(traced) & STATEFUL_DRAWS


def refuse_table_writes(types: set[str], title: str) -> None:
    if types & {"LookupTableInsertV2", "LookupTableRemoveV2"}:
        raise ApiError(f"{title} changes a lookup table, which no checkpoint holds; use a variable")


def operation_types(traced: tf.Graph) -> set[str]:
    """Also those of the functions that it calls."""
    definition = traced.as_graph_def()
    nodes = [*definition.node, *(n for f in definition.library.function for n in f.node_def)]
    return {node.op for node in nodes}
