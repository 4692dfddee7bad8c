"""Batches of examples that differ in shape.

A rank first pads its own share. The ranks then agree on the longest, so that every example has the
shape that one process would give it.
"""

import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from ringleader.configs.errors import ApiError
from ringleader.trainer.compat.autograph import unconverted
from ringleader.trainer.data.sources.source import Nest

Shapes = list[list[int]]  # of an example's tensors, in the order of tf.nest.flatten
AllGather = Callable[[Shapes], list[Shapes]]

# XLA compiles each shape anew. Along one axis it gets at most so many.
XLA_SHAPES = 32
_MANY_SHAPES = 4


def padded_batches(examples: tf.data.Dataset, size: int, multiple: int) -> tf.data.Dataset:
    for spec in tf.nest.flatten(examples.element_spec):
        if not isinstance(spec, tf.TensorSpec):
            raise ApiError("Data.padded takes dense tensors; make ragged or sparse ones dense")
        if spec.shape.rank is None:
            raise ApiError(
                "Data.padded must know how many axes each tensor has; say so in a map, as with "
                "tf.ensure_shape(tokens, [None])"
            )

    def rounded_up(tensor: tf.Tensor) -> tf.Tensor:
        if tensor.shape.is_fully_defined():
            return tensor
        varies = [int(length is None) for length in tensor.shape]
        more = -tf.shape(tensor) % multiple * varies
        blank = "" if tensor.dtype == tf.string else 0
        padded = tf.pad(tensor, more[:, None] * [0, 1], constant_values=blank)
        return tf.ensure_shape(padded, tensor.shape)

    @unconverted
    def each_rounded_up(*parts: Nest) -> Nest:
        return tf.nest.pack_sequence_as(
            examples.element_spec, list(map(rounded_up, tf.nest.flatten(parts)))
        )

    batches = examples.padded_batch(size, drop_remainder=True)
    return batches.map(each_rounded_up) if multiple > 1 else batches


def concatenated(batches: Sequence[Nest], padded: bool, split: str) -> Nest:
    """One batch of them all."""
    shapes = list(map(_shapes, batches))
    with tf.device("/cpu:0"):
        if padded:
            batches = padded_alike(batches)
        elif other := next((x for x in shapes if x != shapes[0]), None):
            one, two = next(
                pair for pair in zip(shapes[0], other, strict=True) if pair[0] != pair[1]
            )
            raise ApiError(
                f"a batch of the {split} data has examples of several shapes, such as {one} and "
                f"{two}; pad them with Data.padded(), or crop or resize them to one shape in a map"
            )
        return tf.nest.map_structure(lambda *rows: tf.concat(rows, 0), *batches)


def padded_alike(batches: Sequence[Nest]) -> list[Nest]:
    longest = _longest(list(map(_shapes, batches)))
    return [_padded_to(batch, longest) for batch in batches]


def padded_globally(share: Nest, all_gather: AllGather) -> Nest:
    """A collective."""
    return _padded_to(share, _longest(all_gather(_shapes(share))))


class StepShapes:
    """Which batches get a compiled step of their own. All others share one, without XLA.

    The two differ in their last bits. So the choice follows from the shape alone, and not from the
    shapes that came before it, which a resumed run has not seen.
    """

    def __init__(self, spec: Nest, multiple: int, xla: bool, warn: Callable[[str], None]) -> None:
        self._spec, self._multiple, self._xla, self._warn = spec, multiple, xla, warn
        self._warned = False
        self._axes = [
            (number, axis)
            for number, each in enumerate(tf.nest.flatten(spec))
            for axis, length in enumerate(each.shape)
            if length is None
        ]

    def __call__(self, batch: Nest) -> Nest | None:
        """The spec of the shared step, or None if this shape has its own."""
        if not self._xla:
            return self._spec
        tensors = tf.nest.flatten(batch)
        lengths = {tensors[number].shape[axis] for number, axis in self._axes}
        if math.prod(max(x // self._multiple, 1) for x in lengths) <= XLA_SHAPES:
            return None
        if not self._warned:
            self._warned = True
            self._warn(
                f"batches as long as {' by '.join(map(str, sorted(lengths)))} are trained without "
                "XLA, which would have too many shapes to compile; give Data.padded a larger "
                f"multiple than {self._multiple}"
            )
        return self._spec


class ShapeCount:
    """Unpadded examples of any shape make a batch, as long as a rank has only one of them."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn, self._seen = warn, set[str]()

    def __call__(self, batch: Nest) -> None:
        if len(self._seen) < _MANY_SHAPES:
            self._seen.add(repr(_shapes(batch)))
            if len(self._seen) == _MANY_SHAPES:
                self._warn(
                    "the train data has examples of several shapes, and the step is compiled anew "
                    "for each; pad them with Data.padded()"
                )


def _shapes(batch: Nest) -> Shapes:
    return [list(tensor.shape[1:]) for tensor in tf.nest.flatten(batch)]


def _longest(shapes: Sequence[Shapes]) -> Shapes:
    return [list(map(max, zip(*each, strict=True))) for each in zip(*shapes, strict=True)]


def _padded_to(batch: Nest, shapes: Shapes) -> Nest:
    if _shapes(batch) == shapes:
        return batch
    return tf.nest.pack_sequence_as(batch, list(map(_extended, tf.nest.flatten(batch), shapes)))


def _extended(tensor: tf.Tensor, shape: list[int]) -> tf.Tensor:
    """tf.pad has no GPU kernel for int64, and fetching the tensor would wait for the last step."""
    with tf.device(tensor.device):
        for axis, length in enumerate(shape, 1):
            if more := length - tensor.shape[axis]:
                zeros = tf.zeros(
                    [*tensor.shape[:axis], more, *tensor.shape[axis + 1 :]], tensor.dtype
                )
                tensor = tf.concat([tensor, zeros], axis)
    return tensor
