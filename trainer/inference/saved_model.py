"""A function of a batch as a SavedModel, which holds graph and variables and no Python."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from ringleader.cluster.guard.failures import summary
from ringleader.configs.errors import ApiError, UsageError
from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.compat.keras_internals import declared_inputs
from ringleader.trainer.compat.tf_internals import leaf_paths
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.inference.restoring import named_outputs
from ringleader.trainer.step.seeds import RankSeeds
from ringleader.trainer.task import Task
from ringleader.trainer.tracing import PYTHON_CALLS, graph, operation_types


def model_inputs(model: keras.Model) -> Nest:
    inputs = declared_inputs(model)
    if inputs is None:
        raise UsageError(
            f"{type(model).__name__} does not declare its inputs; give the task predict(), and "
            "export without --model"
        )
    return keras.tree.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), inputs)


def write_saved_model(
    function: Callable[[Nest], Any], batch: Nest, task: Task, inventory: Inventory, out: Path
) -> dict[str, Any]:
    """Its inputs are those parts of the batch that the function uses: a label is not asked for."""
    RankSeeds(inventory, 0, 0, training=False)  # Keras's global generator cannot be made in a graph
    specs = {
        name: tf.TensorSpec([None, *spec.shape[1:]], spec.dtype, name)
        for name, spec in zip(_names(batch), tf.nest.flatten(batch), strict=True)
    }

    def with_all(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return named_outputs(function, tf.nest.pack_sequence_as(batch, inputs))

    try:
        traced = graph(with_all).get_concrete_function(*specs.values())
    except (TypeError, ValueError) as error:
        raise ApiError(
            f"predict() cannot be traced for any batch size: {summary(error)}\n"
            "Where it needs the size, tf.shape(x)[0] works and x.shape[0] does not."
        ) from None
    if operation_types(traced.graph) & PYTHON_CALLS:
        raise ApiError(
            "a SavedModel cannot hold Python code, and this one would call tf.numpy_function or "
            "tf.py_function; write predict() with TensorFlow operations"
        )
    needed = _needed(traced.graph)
    used = {
        name: specs[name] for name, x in zip(specs, traced.inputs, strict=False) if x.op in needed
    }
    if not used:
        raise ApiError("predict() uses nothing of its batch")

    def by_name(inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        outputs: dict[str, tf.Tensor] = traced(
            *(inputs[name] if name in used else _stand_in(spec) for name, spec in specs.items())
        )
        return outputs

    lone_input = not isinstance(batch, Mapping) and len(used) == 1

    def serve(inputs: Any) -> Any:
        outputs = by_name(dict.fromkeys(used, inputs) if lone_input else inputs)
        return outputs["prediction"] if list(outputs) == ["prediction"] else outputs

    module = tf.Module()
    # Keras's layers are left out, since saving them would trace each one again.
    module.weights = list(traced.variables)
    module.tables = _tables(task, inventory)
    accepted = next(iter(used.values())) if lone_input else used
    module.serve = tf.function(serve, input_signature=[accepted], autograph=False)
    signature = graph(by_name).get_concrete_function(used)
    tf.saved_model.save(module, str(out), signatures={"serving_default": signature})
    return {
        "inputs": {name: _describe(spec) for name, spec in used.items()},
        "outputs": {name: _describe(x) for name, x in traced.structured_outputs.items()},
        "lone_input": lone_input,
    }


def _names(batch: Nest) -> list[str]:
    """A dict's keys, as far as a signature can spell them."""
    paths = leaf_paths(batch)
    names = [re.sub(r"\W", "_", "_".join(map(str, path)), flags=re.ASCII) for path in paths]
    names = [name if name[:1].isalpha() else f"input_{name}".rstrip("_") for name in names]
    return [name if names.count(name) == 1 else f"{name}_{n}" for n, name in enumerate(names)]


def _needed(traced: tf.Graph) -> set[tf.Operation]:
    needed: set[tf.Operation] = set()
    waiting = [*(tensor.op for tensor in traced.outputs), *traced.control_outputs]
    while waiting:
        if (operation := waiting.pop()) not in needed:
            needed.add(operation)
            waiting += [*(tensor.op for tensor in operation.inputs), *operation.control_inputs]
    return needed


def _stand_in(spec: tf.TensorSpec) -> tf.Tensor:
    zeros = tf.zeros([1 if size is None else size for size in spec.shape], spec.dtype)
    return tf.raw_ops.PlaceholderWithDefault(input=zeros, shape=spec.shape)


def _tables(task: Task, inventory: Inventory) -> list[Any]:
    values = [x for owner in (task, *inventory.layers.values()) for x in vars(owner).values()]
    return [x for x in values if isinstance(x, tf.saved_model.experimental.TrackableResource)]


def _describe(tensor: Any) -> str:
    sizes = ["..."] if tensor.shape.rank is None else [size or "any" for size in tensor.shape]
    return f"{tensor.dtype.name} ({', '.join(map(str, sizes))})"
