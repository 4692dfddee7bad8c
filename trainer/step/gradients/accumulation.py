"""Gradient accumulation's loop over micro-batches, inside the compiled step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.tracing import rows

# Is given a micro-batch, its number, and the place of its first row in the batch.
Compute = Callable[[Nest, tf.Tensor, tf.Tensor], Any]


def add_up(compute: Compute, batch: Nest, micro_batches: int) -> Any:
    return _fold(compute, batch, micro_batches, tf.add, lambda total: total.shape)


def line_up(compute: Compute, batch: Nest, micro_batches: int) -> Any:
    """For results with one row for each example."""
    joined = _fold(
        compute,
        batch,
        micro_batches,
        lambda total, more: tf.concat([total, more], 0),
        lambda total: tf.TensorShape([None, *total.shape[1:]]),
    )
    return tf.nest.map_structure(lambda x: tf.ensure_shape(x, [rows(batch), *x.shape[1:]]), joined)


def _fold(
    compute: Compute,
    batch: Nest,
    micro_batches: int,
    merge: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    invariant: Callable[[tf.Tensor], tf.TensorShape],
) -> Any:
    """One micro-batch after another. Their sizes differ by at most one."""
    size, larger = divmod(rows(batch), micro_batches)

    def run(number: tf.Tensor, length: int) -> Any:
        first = number * size + tf.minimum(number, larger)

        def cut(whole: tf.Tensor) -> tf.Tensor:
            # tf.gather and tf.slice have no GPU kernel for uint8, and would fetch all the images.
            return tf.ensure_shape(whole[first : first + length], [length, *whole.shape[1:]])

        return compute(tf.nest.map_structure(cut, batch), number, first)

    def add(number: tf.Tensor, total: Any, length: int) -> tuple[tf.Tensor, Any]:
        # Without this, the next forward pass could start while the last one holds its memory.
        with tf.control_dependencies(tf.nest.flatten(total)):
            return number + 1, tf.nest.map_structure(merge, total, run(number, length))

    total = run(tf.constant(0), size + (larger > 0))
    for first, stop, length in ((1, larger, size + 1), (max(larger, 1), micro_batches, size)):
        if first < stop:
            _, total = tf.while_loop(
                lambda number, _, stop=stop: number < stop,
                partial(add, length=length),
                (tf.constant(first), total),
                (tf.TensorShape([]), tf.nest.map_structure(invariant, total)),
                parallel_iterations=1,
            )
    return total
