"""Finding where a step's graph lets the examples of a batch meet, as a contrastive loss does.

Running the step again on other neighbours would not show it, since a script may draw at random.
"""

import re
from collections.abc import Iterable
from typing import Any

import keras
import tensorflow as tf

from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.keras_adapter.checks.graphs import sources

_BROADCASTING = {
    *("Add", "AddV2", "Sub", "Mul", "MulNoNan", "RealDiv", "DivNoNan"),
    *("Maximum", "Minimum", "SquaredDifference"),
}


def coupling(loss: tf.Tensor, batch: Any, model: keras.Model) -> str | None:
    """The name of the first operation before `loss` that mixes examples, batch norm aside."""
    given = [x for x in keras.tree.flatten(batch) if tf.is_symbolic_tensor(x) and x.shape.rank]
    if not given:
        return None
    needed, rows = set(sources(loss)), given[0].shape[0]
    in_batch_norm = _scopes(Inventory.of({"model": model}).layers.values())
    from_batch, learned = {tensor.op for tensor in given}, set[tf.Operation]()
    for operation in filter(needed.__contains__, loss.graph.get_operations()):
        inputs = list(operation.inputs)
        if any(x.op in learned or x.dtype == tf.resource for x in inputs):
            learned.add(operation)
        carrying = [x for x in inputs if x.op in from_batch and x.op in needed]
        if carrying:
            from_batch.add(operation)
        if len(carrying) != 2 or in_batch_norm.search(operation.name):
            continue
        # What no weight goes into is a count, such as the one by which Keras scales a mask.
        spread = (x.op in learned and _is_spread(x, operation, rows) for x in carrying)
        if _multiplies_rows(operation) or any(spread):
            # The model's own scope is numbered anew in each trace.
            return re.sub(rf"^{re.escape(model.name)}(_\d+)?/", "", operation.name)
    return None


def _scopes(layers: Iterable[keras.Layer]) -> re.Pattern[str]:
    names = [re.escape(x.name) for x in layers if isinstance(x, keras.layers.BatchNormalization)]
    return re.compile(rf"(^|/)({'|'.join(names)})(_\d+)*/")


def _multiplies_rows(operation: tf.Operation) -> bool:
    """A product within each example, as in attention, keeps an axis that both factors have."""
    if operation.type != "Einsum":
        return bool(operation.type == "MatMul")
    first, second, result = re.split(",|->", operation.get_attr("equation").decode())
    return not set(first) & set(second) & set(result)


def _is_spread(operand: tf.Tensor, operation: tf.Operation, rows: int | None) -> bool:
    """Whether it is broadcast to every example, like a mean over them."""
    own, result = operand.shape, operation.outputs[0].shape
    if operation.type not in _BROADCASTING or own.rank is None or not result.rank:
        return False
    has_rows = rows is not None and rows > 1 and result[0] is not None and result[0] % rows == 0
    return has_rows and (own.rank < result.rank or own[0] == 1)
