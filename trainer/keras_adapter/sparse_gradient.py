"""A sparse gradient for hand-written loops, which may have been written for a dense one."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

_BINARY = ("add", "sub", "mul", "truediv", "pow", "matmul")
_OTHERS = ("abs", "getitem", "lt", "le", "gt", "ge")


class SparseGradient(tf.IndexedSlices):
    """An optimizer sees the slices. Arithmetic, which plain ones refuse, sees their sum."""

    def numpy(self) -> np.ndarray:
        return np.asarray(tf.convert_to_tensor(self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.numpy(), dtype)


def with_arithmetic(gradient: Any) -> Any:
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    return SparseGradient(gradient.values, gradient.indices, gradient.dense_shape)


def _densely(method: str) -> Callable[..., Any]:
    return lambda gradient, *others: getattr(tf.convert_to_tensor(gradient), method)(*others)


for _name in (*_BINARY, *(f"r{name}" for name in _BINARY), *_OTHERS):
    setattr(SparseGradient, f"__{_name}__", _densely(f"__{_name}__"))
