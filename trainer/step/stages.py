"""Cutting a traced function into stages, so that its first results can leave before its last exist.

XLA delivers all of a function's results at its end, and TensorFlow's executor puts off whatever it
likes. In stages, the last layers' gradients travel while the earlier layers' are being computed.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from ringleader.trainer.step.forward import graph

_Values = dict[Any, tf.Tensor]  # by a reference to the traced graph's tensor


def call_in_stages(
    traced: Any,
    arguments: Sequence[tf.Tensor],
    milestones: Sequence[Sequence[int]],
    xla: bool,
) -> Any:
    """Call a concrete function. Each milestone lists the flat results that one stage must yield."""
    source = traced.graph
    stages = _divide(source, [[source.outputs[n].op for n in group] for group in milestones])
    given = zip(source.inputs, [*arguments, *traced.captured_inputs], strict=True)
    values: _Values = {inner.ref(): outer for inner, outer in given}
    wanted = [_wanted_later(stage, source) for stage in stages]
    if any(tensor.dtype == tf.variant for tensors in wanted for tensor in tensors):
        return None  # a recurrent layer's lists cannot leave a compiled function
    before: list[tf.Tensor] = []
    for stage, tensors in zip(stages, wanted, strict=True):
        run: Callable[[], list[tf.Tensor]] = partial(_copy, source, stage, values, tensors)
        with tf.control_dependencies(before):
            before = graph(run, xla=True)() if xla else run()
        values |= {inner.ref(): outer for inner, outer in zip(tensors, before, strict=True)}
    results = [values[tensor.ref()] for tensor in source.outputs]
    return tf.nest.pack_sequence_as(source.structured_outputs, results, expand_composites=True)


def _divide(source: Any, milestones: list[list[tf.Operation]]) -> list[list[tf.Operation]]:
    """Each operation goes to the first stage that needs it. Constants go to none."""
    rest = [*(tensor.op for tensor in source.outputs), *source.control_outputs]
    taken = {tensor.op for tensor in source.inputs}
    stages = []
    for waiting in (*milestones, rest):
        stage = set()
        while waiting:
            if (operation := waiting.pop()) not in taken and operation.type != "Const":
                taken.add(operation)
                stage.add(operation)
                waiting += [*(tensor.op for tensor in operation.inputs), *operation.control_inputs]
        stages.append([operation for operation in source.get_operations() if operation in stage])
    return list(filter(None, stages))


def _wanted_later(stage: list[tf.Operation], source: Any) -> list[tf.Tensor]:
    inside, results = set(stage), {tensor.ref() for tensor in source.outputs}
    return [
        tensor
        for operation in stage
        for tensor in operation.outputs
        if tensor.ref() in results or not inside.issuperset(tensor.consumers())
    ]


def _copy(
    source: Any, stage: list[tf.Operation], earlier: _Values, wanted: list[tf.Tensor]
) -> list[tf.Tensor]:
    target = tf.compat.v1.get_default_graph()
    for function in source._functions.values():  # the branches and bodies of control flow
        target._add_function_recursive(function)
    copies: dict[tf.Operation, tf.Operation] = {}

    def value(tensor: tf.Tensor) -> tf.Tensor:
        if tensor.op.type == "Const" and tensor.op not in copies:
            copy(tensor.op)
        if tensor.op in copies:
            return copies[tensor.op].outputs[tensor.value_index]
        return earlier[tensor.ref()]

    def copy(operation: tf.Operation) -> None:
        inputs = [value(tensor) for tensor in operation.inputs]
        after = [copies[other] for other in operation.control_inputs if other in copies]
        types = [tensor.dtype for tensor in operation.outputs]
        with tf.control_dependencies(after), tf.device(operation.device):
            attributes = dict(operation.node_def.attr)
            attributes.pop("_class", None)  # it names operations of the traced graph
            copies[operation] = target.create_op(
                operation.type, inputs, types, name=operation.name, attrs=attributes
            )
        for old, new in zip(operation.outputs, copies[operation].outputs, strict=True):
            new.set_shape(old.shape)

    for operation in stage:
        copy(operation)
    return [value(tensor) for tensor in wanted]
