"""TensorFlow's private names."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph
from tensorflow.python.eager.context import context_safe
from tensorflow.python.framework.config import is_op_determinism_enabled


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
        return lambda tensors: function._call_flat(tensors, captured)
    signature, _ = function.structured_input_signature
    return lambda tensors: function(*tf.nest.pack_sequence_as(signature, tensors))


def can_copy_functions(graph: tf.Graph) -> bool:
    return hasattr(graph, "_functions") and hasattr(graph, "_add_function_recursive")


def copy_functions(source: tf.Graph, target: tf.Graph) -> None:
    """Those that its operations call, such as the branches and bodies of control flow."""
    for function in source._functions.values():
        target._add_function_recursive(function)


def without_colocation(operation: tf.Operation) -> dict[str, Any]:
    """Its attributes, less the one that names other operations of its graph."""
    return {name: value for name, value in operation.node_def.attr.items() if name != "_class"}


def with_autograph(function: Callable[..., Any]) -> Any:
    """The function as a tf.function in the same place would convert it."""
    autograph = tf.__internal__.autograph
    return autograph.tf_convert(function, autograph.control_status_ctx())


def leaf_paths(nest: Any) -> list[tuple[Any, ...]]:
    """The keys and indices that lead to each leaf, in the order of tf.nest.flatten."""
    return list(tf.__internal__.nest.yield_flat_paths(nest))


def shuffle_seeds(dataset: tf.data.Dataset) -> Iterator[tuple[int, int]]:
    """Those of each shuffle in a pipeline. (0, 0) stands for a seed drawn at random."""
    if type(dataset).__name__ == "_ShuffleDataset" and tf.executing_eagerly():
        yield int(dataset._seed), int(dataset._seed2)
    for earlier in dataset._inputs():
        yield from shuffle_seeds(earlier)


def make_untrainable(variable: tf.Variable) -> None:
    variable._trainable = False


def is_tracking_attribute(name: str) -> bool:
    """Whether it is TensorFlow's own index of an object's other attributes."""
    return name.startswith("_self_")


def checkpoint_nodes(object_graph: bytes) -> list[Any]:
    """The objects of a tf.train.Checkpoint, the root first."""
    return list(TrackableObjectGraph.FromString(object_graph).nodes)


def is_optimizer_node(child_names: Any) -> bool:
    return not {"_iterations", "iter"}.isdisjoint(child_names)
