"""Looking into a traced graph, and making part of it again in another."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from ringleader.trainer.compat import tf_internals

Values = dict[Any, tf.Tensor]  # by a reference to the traced graph's tensor


def ancestors(
    operations: Iterable[tf.Operation],
    through: Callable[[tf.Operation], bool] = lambda _: True,
    controls: Container[tf.Operation] | None = None,
) -> set[tf.Operation]:
    """With the operations themselves. The search goes on only `through` some of them.

    If `controls` are given, it follows control edges only to those.
    """
    found, waiting = set(), list(operations)
    while waiting:
        if (operation := waiting.pop()) not in found:
            found.add(operation)
            if not is_fixed(operation) and through(operation):
                waiting += [tensor.op for tensor in operation.inputs]
                waiting += [
                    x for x in operation.control_inputs if controls is None or x in controls
                ]
    return found


def is_fixed(operation: tf.Operation) -> bool:
    return operation.type == "Const" or _is_static_shape(operation)


def _is_static_shape(operation: tf.Operation) -> bool:
    is_shape = operation.type in ("Shape", "ShapeN")
    return is_shape and all(tensor.shape.is_fully_defined() for tensor in operation.inputs)


def results(traced: Any) -> list[tf.Tensor]:
    """Behind each of a function's results stands an Identity that waits for all its effects."""
    return [tensor.op.inputs[0] for tensor in traced.graph.outputs]


def bind(traced: Any, arguments: Sequence[Any]) -> Values:
    flat = [*tf.nest.flatten(arguments), *traced.captured_inputs]
    return {inner.ref(): given for inner, given in zip(traced.graph.inputs, flat, strict=True)}


@contextmanager
def recorded() -> Iterator[list[tf.Operation]]:
    """After the block, the list holds the operations that it added to the graph being traced."""
    target, added = tf.compat.v1.get_default_graph(), list[tf.Operation]()
    before = len(target.get_operations())
    yield added
    added += target.get_operations()[before:]


def written(operations: Iterable[tf.Operation], among: Iterable[tf.Variable]) -> list[tf.Variable]:
    handles = [handle for each in operations for handle in tf_internals.written_resources(each)]
    return _variables(handles, among)


def used(operations: Iterable[tf.Operation], among: Iterable[tf.Variable]) -> list[tf.Variable]:
    """Read or written."""
    return _variables(list(_resources(operations)), among)


def _resources(operations: Iterable[tf.Operation]) -> Iterator[tf.Tensor]:
    return (x for operation in operations for x in operation.inputs if x.dtype == tf.resource)


def _variables(handles: list[tf.Tensor], among: Iterable[tf.Variable]) -> list[tf.Variable]:
    wanted = {handle.ref() for handle in handles}
    captures = handles[0].graph.captures if handles else ()
    outer = {id(outer) for outer, inner in captures if inner.ref() in wanted}
    return [variable for variable in among if id(variable.handle) in outer]


@contextmanager
def undone(variables: Sequence[tf.Variable]) -> Iterator[None]:
    before = [variable.read_value() for variable in variables]
    yield
    for variable, value in zip(variables, before, strict=True):
        variable.assign(value)


def copy(
    source: tf.Graph, operations: Iterable[tf.Operation], given: Values
) -> Callable[[tf.Tensor], tf.Tensor]:
    """Make them again in the graph being traced. The result finds any tensor's counterpart."""
    target = tf.compat.v1.get_default_graph()
    tf_internals.copy_functions(source, target)
    copies: dict[tf.Operation, tf.Operation] = {}

    def value(tensor: tf.Tensor) -> tf.Tensor:
        if tensor.op not in copies and tensor.ref() in given:
            return given[tensor.ref()]
        if _is_static_shape(tensor.op):
            shape = tensor.op.inputs[tensor.value_index].shape
            return tf.constant(shape.as_list(), tensor.dtype)
        if tensor.op not in copies:
            add(tensor.op)
        return copies[tensor.op].outputs[tensor.value_index]

    def add(operation: tf.Operation) -> None:
        inputs = [value(tensor) for tensor in operation.inputs]
        after = [copies[other] for other in operation.control_inputs if other in copies]
        types = [tensor.dtype for tensor in operation.outputs]
        attributes = tf_internals.without_colocation(operation)
        with tf.control_dependencies(after), tf.device(operation.device):
            copies[operation] = target.create_op(
                operation.type, inputs, types, name=operation.name, attrs=attributes
            )
        for old, new in zip(operation.outputs, copies[operation].outputs, strict=True):
            new.set_shape(old.shape)

    for operation in operations:
        add(operation)
    return value


class Pruned:
    """A concrete function, less all that this call's results and later calls' do not depend on."""

    def __init__(self, traced: Any, effects: Iterable[tf.Operation] | None = None) -> None:
        """If `effects` are given, no other operation is kept for its effect alone."""
        self._traced, self._results = traced, results(traced)
        self._effects = everything = set(
            traced.graph.get_operations() if effects is None else effects
        )
        writes = {x: {h.ref() for h in tf_internals.written_resources(x)} for x in everything}
        self._roots = [tensor.op for tensor in self._results]
        while True:
            self.operations = ancestors(self._roots, controls=everything)
            read = {handle.ref() for handle in _resources(self.operations)}
            if not (more := [x for x in everything - self.operations if writes[x] & read]):
                break
            self._roots += more
        self.written = written(self.operations, traced.variables)

    def __call__(self, *arguments: Any) -> list[tf.Tensor]:
        """The flat results."""
        return list(map(self.copy(arguments, {}), self._results))

    def copy(self, arguments: Sequence[Any], given: Values) -> Callable[[tf.Tensor], tf.Tensor]:
        """`given` replaces tensors inside it."""
        given = bind(self._traced, arguments) | given
        replaced = {reference.deref().op for reference in given}
        needed = ancestors(self._roots, lambda each: each not in replaced, self._effects) - replaced
        source = self._traced.graph
        wanted = (x for x in source.get_operations() if x in needed and not is_fixed(x))
        return copy(source, wanted, given)
