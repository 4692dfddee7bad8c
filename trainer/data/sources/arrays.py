"""Arrays, in memory or memory-mapped, whose first axis counts the items."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from ringleader.configs.errors import UsageError
from ringleader.trainer.data.order import Positions, Seeds
from ringleader.trainer.data.sources.source import Nest, Source, for_tensorflow


class Arrays(Source):
    def __init__(self, arrays: Nest) -> None:
        self._arrays = _as_arrays(arrays)
        lengths = tf.nest.map_structure(lambda a: len(a) if a.ndim else None, self._arrays)
        distinct = set(tf.nest.flatten(lengths))
        if len(distinct) != 1 or None in distinct:
            raise UsageError(f"arrays need one row for each example, but have lengths {lengths}")
        self.count = distinct.pop()

    def read(self, indices: Positions, seeds: Seeds) -> Nest:
        return tf.nest.map_structure(lambda array: for_tensorflow(array[indices]), self._arrays)


def _as_arrays(value: Nest) -> Nest:
    """Dicts and tuples are structure; a list is data."""
    if isinstance(value, Mapping):
        return {name: _as_arrays(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_as_arrays, value))
    if isinstance(value, list) and value and isinstance(value[0], bytes):
        return np.array(value, object)  # NumPy's own bytes type drops trailing zeros
    return np.asarray(value)
