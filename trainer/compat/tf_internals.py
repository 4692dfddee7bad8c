"""TensorFlow's private names."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import ConfigProto
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph
from tensorflow.python.eager.context import FunctionCallOptions, context, context_safe
from tensorflow.python.framework import op_def_registry
from tensorflow.python.framework.auto_control_deps_utils import get_read_write_resource_inputs
from tensorflow.python.framework.config import is_op_determinism_enabled
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

# From this many variables on, with the optimizer's, a function goes without Grappler's TFG passes.
MANY_VARIABLES = 1000


def has_started() -> bool:
    """Whether it is too late to choose devices and threads."""
    return bool(getattr(context_safe(), "_initialized", False))


def is_deterministic() -> bool:
    return bool(is_op_determinism_enabled())


def flat_caller(function: Any) -> Callable[[Sequence[tf.Tensor]], Any]:
    """Calls a concrete function with its flattened arguments, which must be of the traced types.

    An ordinary call spends half a millisecond on matching those types.
    """
    if hasattr(function, "_call_flat"):
        captured = function.captured_inputs

        def call(tensors: Sequence[tf.Tensor]) -> Any:
            return function._call_flat(tensors, captured)

        return call if len(captured) < MANY_VARIABLES else _without_tfg(call)
    signature, _ = function.structured_input_signature
    return lambda tensors: function(*tf.nest.pack_sequence_as(signature, tensors))


def _without_tfg(
    call: Callable[[Sequence[tf.Tensor]], Any],
) -> Callable[[Sequence[tf.Tensor]], Any]:
    """The time of their shape inference grows with the square of an operation's inputs."""
    config = ConfigProto.FromString(context().function_call_options.config_proto_serialized)
    config.graph_options.rewrite_options.disable_tfg_optimizer = True
    options = FunctionCallOptions(config_proto=config)

    def with_options(tensors: Sequence[tf.Tensor]) -> Any:
        usual, context().function_call_options = context().function_call_options, options
        try:
            return call(tensors)
        finally:
            context().function_call_options = usual

    return with_options


def can_copy_functions(graph: tf.Graph) -> bool:
    return hasattr(graph, "_functions") and hasattr(graph, "_add_function_recursive")


def copy_functions(source: tf.Graph, target: tf.Graph) -> None:
    """Those that its operations call, such as the branches and bodies of control flow."""
    for function in source._functions.values():
        target._add_function_recursive(function)


def without_colocation(operation: tf.Operation) -> dict[str, Any]:
    """Its attributes, less the one that names other operations of its graph."""
    return {name: value for name, value in operation.node_def.attr.items() if name != "_class"}


def variable_aside(value: Any) -> tf.Variable:
    """For use under init_scope. Of a tf.Variable, the function being traced would take notice.

    It would then be traced twice, or refuse if that is not its first trace.
    """
    return ResourceVariable(value, trainable=False)


def written_resources(operation: tf.Operation) -> list[tf.Tensor]:
    """The handles among its inputs that it may write to, also from inside a branch or a loop."""
    uses_any = any(tensor.dtype == tf.resource for tensor in operation.inputs)
    return list(get_read_write_resource_inputs(operation)[1]) if uses_any else []


def run_after(operation: tf.Operation, other: tf.Operation) -> None:
    """Also where the other was added to the graph later."""
    operation._add_control_input(other)


def has_effects_beyond_variables(graph: tf.Graph) -> bool:
    """Such as a print, an assert or a call of Python."""
    definition = graph.as_graph_def()
    nodes = [*definition.node, *(n for f in definition.library.function for n in f.node_def)]
    known = filter(None, map(op_def_registry.get, {node.op for node in nodes}))
    return any(
        each.is_stateful
        and all(x.type != tf.resource.as_datatype_enum for x in each.input_arg)
        and all(x.type not in ("func", "list(func)") for x in each.attr)
        for each in known
    )


def leaf_paths(nest: Any) -> list[tuple[Any, ...]]:
    """The keys and indices that lead to each leaf, in the order of tf.nest.flatten."""
    return list(tf.__internal__.nest.yield_flat_paths(nest))


def set_trainable(variable: tf.Variable, trainable: bool) -> None:
    variable._trainable = trainable


def is_tracking_attribute(name: str) -> bool:
    """Whether it is TensorFlow's own index of an object's other attributes."""
    return name.startswith("_self_")


def checkpoint_nodes(object_graph: bytes) -> list[Any]:
    """The objects of a tf.train.Checkpoint, the root first."""
    return list(TrackableObjectGraph.FromString(object_graph).nodes)


def is_optimizer_node(child_names: Any) -> bool:
    return not {"_iterations", "iter"}.isdisjoint(child_names)
