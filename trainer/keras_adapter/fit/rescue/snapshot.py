"""The values that a model's variables had after a step, kept without copying them.

TensorFlow copies a variable's memory before it writes to memory that a tensor still refers to. So
whatever callbacks, validation or the next forward pass do, a snapshot stays as it was. It is
dropped inside the next step, between the exchange and the update, which then need copy nothing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from ringleader.trainer.checkpoint.snapshot import Digests
from ringleader.trainer.compat.tf_internals import run_after, variable_aside, written_resources
from ringleader.trainer.step import graphs

Taken = list[tf.Tensor]  # for each device, one tensor that refers to all the values on it

_SMALL = 1 << 12  # elements
# TensorFlow describes an Optional in memory that grows with the square of its values' number.
_BUNDLE = 32


class ModelSnapshot:
    def __init__(self, variables: Mapping[str, tf.Variable]) -> None:
        self.variables = dict(variables)
        self._by_device: dict[str, dict[str, tf.Variable]] = {}
        for key, variable in variables.items():
            self._by_device.setdefault(variable.device, {})[key] = variable
        self._holders: list[tf.Variable] = []
        for device in self._by_device:
            with tf.init_scope(), tf.device(device):
                self._holders.append(variable_aside(tf.raw_ops.OptionalNone()))

    def take(self, sparse: bool = True) -> Taken:
        """After a `sparse` update, TensorFlow would copy a table whenever it is read."""
        taken = []
        for device, variables in self._by_device.items():
            with tf.device(device):
                for variable in variables.values():
                    if sparse and variable.shape.num_elements() > _SMALL:
                        tf.raw_ops.DisableCopyOnRead(resource=variable.handle)
                values = [
                    tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=variable.dtype)
                    for variable in variables.values()
                ]
                bundles = [tf.raw_ops.OptionalFromValue(components=x) for x in _bundled(values)]
                taken.append(tf.raw_ops.OptionalFromValue(components=bundles))
        return taken

    def hold(self, taken: Taken) -> None:
        """The list is emptied, or it would keep the values beyond `drop`."""
        for holder in reversed(self._holders):
            tf.raw_ops.AssignVariableOp(resource=holder.handle, value=taken.pop())

    def drop(self) -> None:
        for holder, device in zip(self._holders, self._by_device, strict=True):
            with tf.device(device):
                tf.raw_ops.AssignVariableOp(resource=holder.handle, value=tf.raw_ops.OptionalNone())

    def drop_before(self, update: Sequence[tf.Operation], gradients: Sequence[Any]) -> None:
        """In the graph being traced: once the gradients have come, unless they look spoilt.

        Only time and memory depend on this order. A write that comes too early is given a copy.
        """
        dense = [x.values if isinstance(x, tf.IndexedSlices) else x for x in gradients]
        dense = [x for x in dense if tf.is_tensor(x)]
        small = [x for x in dense if (x.shape.num_elements() or _SMALL) < _SMALL]
        with tf.control_dependencies(dense), graphs.recorded() as added:
            if small:
                tf.cond(tf.math.is_finite(tf.reduce_sum(small[-1])), self.drop, lambda: None)
            else:
                self.drop()
        drops = list(filter(written_resources, added))
        for operation in filter(written_resources, update):
            for drop in drops:
                run_after(operation, drop)

    def read(self) -> dict[str, tf.Tensor] | None:
        """For any thread. None once it is dropped."""
        values: dict[str, tf.Tensor] = {}
        for holder, (device, variables) in zip(self._holders, self._by_device.items(), strict=True):
            with tf.device(device):
                held = holder.read_value()
                if not tf.raw_ops.OptionalHasValue(optional=held):
                    return None
                groups = _bundled(list(variables.values()))
                bundles = _opened(held, [tf.TensorSpec([], tf.variant)] * len(groups))
                opened = map(_opened, bundles, groups)
                tensors = [tensor for each in opened for tensor in each]
            values |= zip(variables, tensors, strict=True)
        return values


def _bundled(items: list[Any]) -> list[list[Any]]:
    return [items[start : start + _BUNDLE] for start in range(0, len(items), _BUNDLE)]


def _opened(optional: tf.Tensor, like: Sequence[Any]) -> list[tf.Tensor]:
    types, shapes = [each.dtype for each in like], [each.shape for each in like]
    return list(
        tf.raw_ops.OptionalGetValue(optional=optional, output_types=types, output_shapes=shapes)
    )


@dataclass(frozen=True)
class Values:
    """A state that is made of values, which nothing can change."""

    variables: Mapping[str, tf.Tensor | np.ndarray]
    replicated: set[str]

    def view(self, key: str) -> np.ndarray:
        return np.asarray(self.variables[key])

    def checksums_on_gpu(self) -> Digests:
        return {}
