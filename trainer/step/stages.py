"""Cutting a traced function into stages, each of which XLA compiles by itself, or leaves alone.

XLA refuses a whole function for one operation on text or on a variable in host memory, so those go
into stages before and after it. And it delivers all results at a function's end, whereas in stages
the last layers' gradients can travel while the earlier layers' are being computed. A collective in
the middle of a function goes between two stages.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from ringleader.trainer.compat import tf_internals
from ringleader.trainer.step import graphs
from ringleader.trainer.step.graphs import ancestors, is_fixed
from ringleader.trainer.tracing import graph

# Within one compiled function, XLA would fuse these into their readers and never store a result.
_CHEAP = {"AddV2", "BiasAdd", "Cast", "ExpandDims", "Identity", "Mul", "Neg", "RealDiv", "Relu"}
_CHEAP |= {"Relu6", "Reshape", "SquaredDifference", "Squeeze", "StopGradient", "Sub"}
# How much more than a tensor its sources may take, such as for a batch norm's statistics.
_ALLOWANCE = 1.125


@dataclass
class _Stage:
    operations: list[tf.Operation]
    compiled: bool
    yields: list[tf.Tensor]


class Stages:
    def __init__(self, traced: Any, milestones: Sequence[Sequence[int]] = ()) -> None:
        """Of a concrete function. Each milestone lists the flat results that one stage yields."""
        self._traced, self._graph = traced, traced.graph
        self._results = graphs.results(traced)
        self.collectives = [x for x in self._graph.get_operations() if x.type.startswith("Horovod")]
        self._on_host = _host_operations(traced).union(self.collectives)
        self._sources = _sources(self._graph, self._on_host)
        self._stages = self._divide(milestones)
        self._note_what_crosses()

    @property
    def are_needed(self) -> bool:
        has_text = any(tensor.dtype == tf.string for tensor in self._graph.inputs)
        return bool(has_text or self._on_host or sum(x.compiled for x in self._stages) > 1)

    @property
    def are_possible(self) -> bool:
        """A recurrent layer's lists cannot leave a compiled function."""
        lists = any(tensor.dtype == tf.variant for tensor in self.crossing)
        return not lists and tf_internals.can_copy_functions(self._graph)

    @property
    def crossing(self) -> list[tf.Tensor]:
        """All that is stored between stages, the function's results included."""
        return [tensor for stage in self._stages[:-1] for tensor in stage.yields]

    def __call__(self, *arguments: Any) -> Any:
        values = graphs.bind(self._traced, arguments)
        before: list[tf.Tensor] = []
        for stage in self._stages:
            run = partial(self._copy, stage, values)
            with tf.control_dependencies(before if stage.compiled else []):
                made = graph(run, xla=True)() if stage.compiled else run()
            before = made if stage.compiled else []
            values |= {inner.ref(): outer for inner, outer in zip(stage.yields, made, strict=True)}
        return tf.nest.pack_sequence_as(
            self._graph.structured_outputs, made, expand_composites=True
        )

    def _divide(self, milestones: Sequence[Sequence[int]]) -> list[_Stage]:
        """Each operation goes to the first stage that needs it. Constants go to none."""
        results, effects = [tensor.op for tensor in self._results], self._graph.control_outputs
        objectives = [[results[number] for number in group] for group in milestones] + [results]
        objectives[0] = [*objectives[0], *effects]
        objectives = [self._short_of_the_host(group) for group in objectives]
        on_host = self._on_host & ancestors(
            operation for group in objectives for operation in group
        )
        early = [x for x in on_host if not self.collectives or self._precedes_collectives(x)]
        plan = [(early, False)]
        if self.collectives:
            plan += [(self._short_of_the_host(self.collectives), True), (list(on_host), False)]
        plan += [*((group, True) for group in objectives), ([*results, *effects], False)]
        taken, stages = {tensor.op for tensor in self._graph.inputs}, []
        for group, compiled in plan:
            own = {operation for operation in ancestors(group) - taken if not is_fixed(operation)}
            taken |= own
            operations = [each for each in self._graph.get_operations() if each in own]
            stages.append(_Stage(operations, compiled, []))
        return [stage for stage in stages[:-1] if stage.operations] + stages[-1:]

    def _precedes_collectives(self, operation: tf.Operation) -> bool:
        return ancestors([operation]).isdisjoint(self.collectives)

    def _short_of_the_host(self, operations: list[tf.Operation]) -> list[tf.Operation]:
        """In place of those that the host must do, what they are computed from."""
        passed = self._on_host.union(x for x in self._graph.get_operations() if x.type == "NoOp")
        reached = ancestors(operations, passed.__contains__)
        return list(reached - passed)

    def _note_what_crosses(self) -> None:
        needed = {tensor.ref() for tensor in self._results}
        for stage in self._stages:
            inside = set(stage.operations)
            outer = (x for each in stage.operations for x in each.inputs if x.op not in inside)
            needed.update(*(self._sources[tensor.ref()] for tensor in outer))
        for stage in self._stages[:-1]:
            made = (tensor for operation in stage.operations for tensor in operation.outputs)
            stage.yields = [tensor for tensor in made if tensor.ref() in needed]
        self._stages[-1].yields = self._results

    def _copy(self, stage: _Stage, earlier: graphs.Values) -> list[tf.Tensor]:
        return list(map(graphs.copy(self._graph, stage.operations, earlier), stage.yields))


def _host_operations(traced: Any) -> set[tf.Operation]:
    """Those on text, and beside a GPU those on a variable that is not on it, as int32 ones are."""
    resources = {
        inner.ref() for outer, inner in traced.graph.captures if _is_host_variable(outer, inner)
    }
    found = set()
    for operation in traced.graph.get_operations():
        tensors = [x for x in (*operation.inputs, *operation.outputs) if x.op.type != "Const"]
        is_host = any(x.dtype == tf.string or x.ref() in resources for x in tensors)
        if is_host and operation.type != "Placeholder":
            found.add(operation)
            resources |= {x.ref() for x in operation.outputs if x.dtype == tf.resource}
    return found


def _is_host_variable(outer: tf.Tensor, inner: tf.Tensor) -> bool:
    beside_gpu = bool(tf.config.list_logical_devices("GPU"))
    return beside_gpu and inner.dtype == tf.resource and "GPU" not in outer.device


def _sources(source: tf.Graph, on_host: set[tf.Operation]) -> dict[Any, frozenset[Any]]:
    """For each tensor, what a later stage is given in its place: itself, or what is no larger."""
    sources: dict[Any, frozenset[Any]] = {}
    for operation in source.get_operations():
        inputs = [sources[tensor.ref()] for tensor in operation.inputs]
        joined = frozenset() if is_fixed(operation) else frozenset().union(*inputs)
        pure = not operation.op_def.is_stateful and operation.type != "Placeholder"
        cheap = pure and operation not in on_host and (operation.type in _CHEAP or not joined)
        cost = sum(_bytes(each.deref()) for each in joined) if cheap else 0
        for tensor in operation.outputs:
            repeats = cheap and (not joined or cost <= _bytes(tensor) * _ALLOWANCE < float("inf"))
            sources[tensor.ref()] = joined if repeats else frozenset([tensor.ref()])
    return sources


def _bytes(tensor: tf.Tensor) -> float:
    known = tensor.shape.is_fully_defined() and (tensor.dtype.is_numeric or tensor.dtype.is_bool)
    return tensor.shape.num_elements() * tensor.dtype.size if known else float("inf")
