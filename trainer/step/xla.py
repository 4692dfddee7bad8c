"""Handing functions to XLA: each once, with what only the host can do left outside."""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf

from ringleader.cluster.guard.failures import summary
from ringleader.configs.errors import UsageError
from ringleader.trainer.compat.tf_internals import is_deterministic
from ringleader.trainer.step.stages import Stages
from ringleader.trainer.tracing import graph, operation_types

# From a traced function's flat results to the groups of them that are wanted in turn.
Milestones = Callable[[Sequence[tf.Tensor]], list[list[int]]]

_ADDS_UP = re.compile(
    r"Sum$|^Mean$|Prod$|Cumsum|L2Loss|Norm(?!al)|MatMul|Einsum|Conv|Softmax|Svd|Qr"
)


class CannotPause(Exception):
    """A function cannot wait halfway for a collective."""


def specs_of(arguments: Any) -> Any:
    return tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), arguments)


def compiled(
    name: str, function: Callable[..., Any], *arguments: Any, milestones: Milestones | None = None
) -> Any:
    """A concrete function for tensors, or specs, like these. Profiles show it under `name`."""

    def named(*arguments: Any) -> Any:
        return function(*arguments)

    named.__name__ = name
    specs = specs_of(arguments)
    traced = graph(named, xla=True).get_concrete_function(*specs)
    for groups in (milestones(traced.outputs), []) if milestones else ([],):
        stages = Stages(traced, groups)
        if stages.are_needed and stages.are_possible:
            return graph(stages).get_concrete_function(*specs)
    if stages.collectives:
        raise CannotPause
    return traced


class Compilations:
    """XLA knows a function by its identity, so one that is traced anew is compiled anew."""

    def __init__(self) -> None:
        self._functions: dict[Hashable, Any] = {}

    def get(
        self,
        name: str,
        variant: Hashable,
        function: Callable[..., Any],
        *arguments: Any,
        milestones: Milestones | None = None,
    ) -> Any:
        """`variant` stands for all that the function depends on, other than its arguments."""
        types = tuple((tuple(x.shape), x.dtype) for x in tf.nest.flatten(arguments))
        key = (name, variant, types, milestones is None)
        if key not in self._functions:
            self._functions[key] = compiled(name, function, *arguments, milestones=milestones)
        return self._functions[key]


def explain_refusal(error: tf.errors.OpError) -> None:
    """Raises if the error says that XLA cannot compile a step, as train.xla: true may find."""
    if "tf2xla conversion failed" in error.message:
        lacking = re.search(r"No registered '(\w+)' OpKernel", error.message)
        cause = f"it lacks the operation {lacking[1]}" if lacking else summary(error)
        raise UsageError(
            f"XLA cannot compile this task ({cause}); set train.xla=false, or move preprocessing "
            "such as TextVectorization from the model into Data.map"
        ) from None


def is_tuned_by_each_rank(ranks: int, on_gpu: bool) -> bool:
    """XLA times rival kernels on each GPU, so ranks may add up the same numbers in other orders."""
    return on_gpu and ranks > 1 and not is_deterministic()


def adds_up(traced: tf.Graph) -> bool:
    """Whether the last bits of its results depend on an order of additions that XLA may choose."""
    return any(map(_ADDS_UP.search, operation_types(traced)))
