"""What the graph of a script's step shows about how a tensor depends on the batch."""

import re
from collections.abc import Collection, Iterator

import tensorflow as tf

_SHAPE_OF = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}
_FRESH = re.compile("Iterator|PyFunc|Random|TruncatedNormal|Multinomial")
_KEEPS = {"Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "EnsureShape"}
_LINEAR = _KEEPS | {"Add", "AddV2", "AddN", "Sub", "Neg", "Pack"}
_PRODUCTS = {"Mul", "MulNoNan"}
_QUOTIENTS = {"RealDiv", "Div", "DivNoNan"}
_TOTALS = {"Sum", "L2Loss"}
_CURVED = {"Max", "Min", "Prod", "Maximum", "Minimum", "Abs", "Sqrt", "Square", "Pow", "Log", "Exp"}


def sources(tensor: tf.Tensor) -> Iterator[tf.Operation]:
    """The operations whose values it is computed from, also in the graphs around its own."""
    seen, coming = set(), [tensor]
    while coming:
        if (operation := coming.pop().op) in seen:
            continue
        seen.add(operation)
        if (outer := _captured(operation)) is not None:
            coming += [outer] * tf.is_symbolic_tensor(outer)
        elif operation.type not in _SHAPE_OF:
            yield operation
            coming += operation.inputs


def is_from_batch(tensor: tf.Tensor) -> bool:
    """Whether examples or random draws go into it, and not only weights, shapes and constants."""
    return any(
        _FRESH.search(each.type) or (each.type == "Placeholder" and each.outputs[0].shape.rank != 0)
        for each in sources(tensor)
    )


def unchanged(tensor: tf.Tensor) -> tf.Tensor:
    """The same values, before any casts and changes of shape."""
    while tensor.op.type in _KEEPS:
        tensor = tensor.op.inputs[0]
    return tensor


def spoils_mean(
    scalar: tf.Tensor, means: Collection[str] = (), may_sum: bool = False
) -> tf.Operation | None:
    """An operation by which it is seen to be no mean over examples, such as a sum or a ratio.

    The tensors that are named in `means` count as such means, and with `may_sum` so do sums.
    """
    seen, coming = set(), [(scalar, may_sum)]
    while coming:
        tensor, divided = coming.pop()
        if tensor.name in means or (tensor.name, divided) in seen or not is_from_batch(tensor):
            continue
        seen.add((tensor.name, divided))
        operation, kind = tensor.op, tensor.op.type
        if kind in _LINEAR:
            coming += [(each, divided) for each in operation.inputs]
        elif kind in _TOTALS | {"Mean"} and _lists_scalars(operation.inputs[0]):
            coming.append((operation.inputs[0], divided))
        elif kind in _QUOTIENTS and not is_from_batch(operation.inputs[1]):
            coming.append((operation.inputs[0], True))  # by the batch size, for all one can tell
        elif kind in _PRODUCTS and not all(map(is_from_batch, operation.inputs)):
            coming += [(each, divided) for each in operation.inputs]
        elif kind in _CURVED | _PRODUCTS | _QUOTIENTS or (kind in _TOTALS and not divided):
            return operation
    return None


def _lists_scalars(tensor: tf.Tensor) -> bool:
    origin = unchanged(tensor)
    return bool(origin.shape.rank == 0 or (origin.op.type == "Pack" and origin.shape.rank == 1))


def _captured(operation: tf.Operation) -> tf.Tensor | None:
    if operation.type != "Placeholder":
        return None
    pairs = getattr(operation.graph, "captures", ())
    return next((outer for outer, inner in pairs if inner is operation.outputs[0]), None)
