"""Sparse gradients as one process would have them: a slice for each lookup of a row.

Keras's optimizers square each slice before they add those of one row, and clipping does likewise.
So the sum over the ranks is not enough: the optimizer needs every rank's slices.
"""

import functools
import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from ringleader.trainer.compat.autograph import unconverted
from ringleader.trainer.distributed.collectives import Collectives
from ringleader.trainer.keras_adapter.checks.graphs import is_from_batch, unchanged

# A float64 holds the sum of 2 ** 23 whole numbers of this size exactly.
_RESOLUTION = 2.0**30
_SIZES_PER_DOUBLING = 4

_updating: ContextVar[bool] = ContextVar("updating", default=False)


class Lookups(NamedTuple):
    """One rank's slices."""

    values: tf.Tensor
    rows: tf.Tensor
    # A lookup for the batch as a whole, as of positions, is made once by one process but here by
    # each rank. Slices of one row and place are parts of one. -1 or None: an example's own lookup.
    places: tf.Tensor | None

    @classmethod
    def of(cls, gradient: tf.IndexedSlices) -> "Lookups":
        """In the graph that has computed the gradient."""
        return cls(gradient.values, tf.cast(gradient.indices, tf.int64), _places(gradient.indices))

    def joined(
        self, collectives: Collectives, shape: tf.TensorShape, counts: tf.Tensor
    ) -> tf.IndexedSlices:
        """A collective: the slices of all ranks. `counts` is false for a batch that stands in."""

        def gathered(numbers: tf.Tensor) -> tf.Tensor:
            # TensorFlow would gather a constant while it optimises a graph, which one rank may do
            # alone. A value that is only known in the step prevents that.
            return collectives.concatenate(tf.where(counts, numbers, tf.zeros_like(numbers)))

        values, rows = collectives.concatenate(self.values), gathered(self.rows)
        if self.places is not None:
            places = gathered(self.places)
            places = tf.where(places < 0, -1 - _count(places), places)
            keys, slots = tf.unique(places * shape[0] + rows)
            values, rows = sum_rows(values, slots, tf.size(keys)), keys % shape[0]
        # The finite check of a loss scale sees only one slice of each row, on a GPU any one.
        finite = tf.reduce_all(tf.math.is_finite(values))
        values = tf.where(finite, values, tf.constant(float("nan"), values.dtype))
        values = tf.ensure_shape(values, [None, *shape[1:]])
        return tf.IndexedSlices(values, rows, tf.constant(shape.as_list(), tf.int64))


def only_adds(optimizer: keras.Optimizer) -> bool:
    """Whether the sum of a row's slices is all that matters to it, which is cheaper to exchange."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    plain = type(inner) is keras.optimizers.SGD and not (inner.clipnorm or inner.global_clipnorm)
    return plain or bool(inner.gradient_accumulation_steps)


def padded(gradient: Any) -> Any:
    """With slices of zeros up to one of a few lengths, since XLA compiles anew for each."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    values, count = gradient.values, tf.size(gradient.indices)
    octave = tf.floor(
        tf.math.log(tf.cast(count + 1, tf.float64) / _SIZES_PER_DOUBLING) / math.log(2)
    )
    more = -count % tf.cast(2 ** tf.maximum(octave, 0), tf.int32)
    values = tf.pad(values, [[0, more], *[[0, 0]] * (values.shape.rank - 1)])
    values = tf.ensure_shape(values, [None, *gradient.values.shape[1:]])
    return tf.IndexedSlices(values, tf.pad(gradient.indices, [[0, more]]), gradient.dense_shape)


def sum_rows(values: tf.Tensor, rows: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """A segment sum with the same bits in any order of additions, since none of them rounds."""
    largest = tf.math.unsorted_segment_max(tf.abs(values), rows, count)
    unit = tf.cast(tf.maximum(largest, 0), tf.float64) / _RESOLUTION
    whole = tf.round(tf.math.divide_no_nan(tf.cast(values, tf.float64), tf.gather(unit, rows)))
    whole = tf.where(tf.math.is_finite(values), whole, tf.constant(float("nan"), tf.float64))
    sums = tf.scatter_nd(rows[:, None], whole, tf.shape(unit, rows.dtype))
    return tf.cast(sums * unit, values.dtype)


@functools.cache
def keep_updates_identical() -> None:
    """From now on, Keras's optimizers add up the slices of a row with `sum_rows`.

    A GPU adds them in no fixed order, and the replicas would drift apart. This is done to the
    class, because the optimizer of a hand-written loop is out of sight.
    """
    kind = keras.optimizers.Optimizer
    apply = kind.apply

    @functools.wraps(apply)
    def marked_apply(*args: Any, **kwargs: Any) -> Any:
        token = _updating.set(True)
        try:
            return apply(*args, **kwargs)
        finally:
            _updating.reset(token)

    kind.apply = unconverted(marked_apply)
    kind.assign_add, kind.assign_sub = _densely(kind.assign_add), _densely(kind.assign_sub)
    tf.register_tensor_conversion_function(tf.IndexedSlices, _to_tensor, priority=0)


def _densely(assign: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(assign)
    def assign_densely(optimizer: keras.Optimizer, variable: Any, value: Any) -> None:
        is_sparse = isinstance(value, tf.IndexedSlices)
        assign(optimizer, variable, tf.convert_to_tensor(value) if is_sparse else value)

    return assign_densely


def _to_tensor(value: tf.IndexedSlices, dtype: tf.DType | None = None, **_: Any) -> Any:
    if not _updating.get() or value.dense_shape is None or dtype not in (None, value.dtype):
        return NotImplemented
    return sum_rows(value.values, value.indices, value.dense_shape[0])


def _places(rows: tf.Tensor) -> tf.Tensor | None:
    order = _count(rows)
    if not tf.is_symbolic_tensor(rows) or unchanged(rows).op.type.endswith("PartitionedCall"):
        # There is no telling where they come from, but positions can be known by their looks.
        shared = tf.reduce_all(tf.cast(rows, tf.int64) == order) & (tf.size(rows) > 1)
    elif unchanged(rows).op.type == "Unique":
        return tf.zeros_like(order)
    elif is_from_batch(rows):
        return None
    elif rows.op.type == "Reshape" and (given := rows.op.inputs[0]).shape.rank:
        copied_for_each_example = tf.reduce_all(given == given[:1]) & (tf.shape(given)[0] > 1)
        shared = ~copied_for_each_example
    else:
        return order
    return tf.where(shared, order, tf.constant(-1, tf.int64))


def _count(vector: tf.Tensor) -> tf.Tensor:
    return tf.range(tf.size(vector, tf.int64))
