"""The middle stage of a step: sum gradients over the ranks, in groups fixed by their shapes.

Floating-point addition depends on its order, and the order on how tensors share a message. Fixed
groups make the sum the same, bit for bit, in every run on as many ranks.
"""

from collections.abc import Sequence
from typing import TypeAlias

import tensorflow as tf

from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.distributed.collectives import Collectives

# On a CPU, a tensor that travels alone is spared two copies. NCCL prefers long messages.
CPU_GROUP_BYTES = 1 << 20
GPU_GROUP_BYTES = 32 << 20
# Below this many elements, sending a whole table beats gathering its touched rows.
MIN_SPARSE_ELEMENTS = 1 << 18

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices


def plan_groups(tensors: Sequence[tuple[int, str]], limit: int) -> list[list[int]]:
    """Group the indices of (bytes, type) pairs, last first, as backpropagation yields them."""
    groups: list[list[int]] = []
    filling: dict[str, tuple[list[int], int]] = {}
    for index in reversed(range(len(tensors))):
        size, dtype = tensors[index]
        if size >= limit:
            groups.append([index])
            continue
        group, used = filling.get(dtype, ([], limit))
        if not group or used + size > limit:
            group, used = [], 0
            groups.append(group)
        group.append(index)
        filling[dtype] = (group, used + size)
    return groups


class Exchange:
    def __init__(self, collectives: Collectives, on_gpu: bool, compression: str | None) -> None:
        self._collectives = collectives
        self._limit = GPU_GROUP_BYTES if on_gpu else CPU_GROUP_BYTES
        self._on_gpu = on_gpu
        self.message_bytes: list[int] = []  # of the dense messages, as last traced
        self._compress = compression == "float16"
        # A rank's share shrinks as ranks are added, and would underflow in float16. The square
        # root leaves as much room against overflow in the sum, and a power of two rounds nothing.
        self._lift = 2.0 ** (collectives.world.size.bit_length() // 2)

    def groups(self, tensors: Sequence[tf.Tensor]) -> list[list[int]]:
        """The tensors that would share a message, in the order in which they are sent."""
        return plan_groups([(_bytes(tensor), tensor.dtype.name) for tensor in tensors], self._limit)

    def would_overwrite(self, tensor: tf.Tensor) -> bool:
        """Whether its sum can take its place, and spare a large copy, if nothing reads it later."""
        if self._on_gpu or self._compress or self._collectives.world.size == 1:
            return False
        return bool(tensor.shape.is_fully_defined()) and _bytes(tensor) >= self._limit

    def __call__(
        self,
        gradients: Sequence[Gradient],
        shapes: Sequence[tf.TensorShape],
        control: Nest,
    ) -> tuple[list[tf.Tensor], Nest]:
        """The dense sums of `gradients`, and of the tensors in `control`, left uncompressed."""
        summed: dict[int, tf.Tensor] = {}
        dense = {-1 - number: x for number, x in enumerate(tf.nest.flatten(control))}
        riders = list(dense)
        for index, (gradient, shape) in enumerate(zip(gradients, shapes, strict=True)):
            sparse = isinstance(gradient, tf.IndexedSlices)
            if sparse and shape.num_elements() >= MIN_SPARSE_ELEMENTS:
                summed[index] = self._sum_rows(gradient, shape)
            else:
                tensor = tf.convert_to_tensor(gradient)
                dense[index] = tensor if tensor.shape == shape else tf.ensure_shape(tensor, shape)
        shrunk = {i for i, t in dense.items() if self._compress and i >= 0 and t.dtype == "float32"}
        for index in shrunk:
            dense[index] = tf.cast(dense[index] * self._lift, tf.float16)

        indices, tensors = list(dense), list(dense.values())
        groups = self.groups(tensors)
        self.message_bytes = [sum(_bytes(tensors[member]) for member in group) for group in groups]
        for group in groups:
            results = [tensors[member] for member in group]
            if self._collectives.world.size > 1:  # or it would only wait for Horovod's next cycle
                results = self._collectives.sum_group(results)
            summed |= {indices[member]: t for member, t in zip(group, results, strict=True)}

        for index in shrunk:
            summed[index] = tf.cast(summed[index], tf.float32) / self._lift
        control = tf.nest.pack_sequence_as(control, [summed[index] for index in riders])
        return [summed[index] for index in range(len(gradients))], control

    def _sum_rows(self, gradient: tf.IndexedSlices, shape: tf.TensorShape) -> tf.Tensor:
        own = _distinct(gradient.values, gradient.indices)
        values, rows = _distinct(*map(self._collectives.concatenate, own))
        return tf.ensure_shape(tf.math.unsorted_segment_sum(values, rows, shape[0]), shape)


def _bytes(tensor: tf.Tensor) -> int:
    return int(tensor.shape.num_elements() * tensor.dtype.size)


def _distinct(values: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    # A GPU adds repeated rows in no fixed order, and the replicas would drift apart.
    with tf.device("/cpu:0"):
        distinct, places = tf.unique(rows)
        return tf.math.unsorted_segment_sum(values, places, tf.size(distinct)), distinct
