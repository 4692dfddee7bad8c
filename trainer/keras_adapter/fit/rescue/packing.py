"""Tensors of any types as one float32 vector, of which a sum with -0.0 changes no bit."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

Arrays = dict[str, np.ndarray]


class Packing:
    def __init__(self, like: Mapping[str, Any]) -> None:
        """`like` holds tensors or variables of the shapes and types that will be packed."""
        self._shapes: dict[tf.DType, dict[str, list[int]]] = {}
        for key in sorted(like, key=lambda key: (like[key].shape.rank > 0, key)):
            self._shapes.setdefault(like[key].dtype, {})[key] = like[key].shape.as_list()
        self.keys = set(like)
        self.size = sum(math.prod(x.shape) * _words(x.dtype) for x in like.values())

    def pack(self, values: Mapping[str, Any]) -> list[tf.Tensor]:
        """The vector's pieces. Types other than float32 travel as 16-bit words."""
        pieces = []
        for dtype, shapes in self._shapes.items():
            tensors = [tf.convert_to_tensor(values[key]) for key in shapes]
            scalars = [x for x in tensors if not x.shape.rank]
            flat = [tf.stack(scalars)] if scalars else []
            flat += [_flat(x) for x in tensors if x.shape.rank]
            if dtype != tf.float32:
                joined = tf.concat(flat, 0)
                words = tf.cast(joined, tf.int16) if dtype.size == 1 else joined
                flat = [tf.cast(_flat(tf.bitcast(words, tf.int16)), tf.float32)]
            pieces += flat
        return pieces

    def zeros(self) -> dict[str, tf.Tensor]:
        kinds = self._shapes.items()
        return {key: tf.zeros(x, dtype) for dtype, shapes in kinds for key, x in shapes.items()}

    def unpack(self, vector: np.ndarray) -> Arrays:
        arrays, start = {}, 0
        for dtype, shapes in self._shapes.items():
            for key, shape in shapes.items():
                piece = vector[start : start + math.prod(shape) * _words(dtype)]
                start += len(piece)
                if dtype != tf.float32:
                    words, wanted = piece.astype(np.int16), dtype.as_numpy_dtype
                    piece = words.astype(wanted) if dtype.size == 1 else words.view(wanted)
                arrays[key] = piece.reshape(shape)
        return arrays


def blank(size: int) -> tf.Tensor:
    """Adding -0.0 changes no number, whereas adding 0.0 would change -0.0."""
    return tf.constant(np.full(size, -0.0, np.float32))


def _words(dtype: tf.DType) -> int:
    return 1 if dtype == tf.float32 else max(int(dtype.size) // 2, 1)


def _flat(tensor: tf.Tensor) -> tf.Tensor:
    return tensor if tensor.shape.rank == 1 else tf.reshape(tensor, [-1])
