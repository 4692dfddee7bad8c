"""Arrays, in memory or memory-mapped, whose first axis counts the items."""

import mmap
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf

from ringleader.configs.errors import ApiError
from ringleader.trainer.data.order import Positions, Seeds
from ringleader.trainer.data.sources.source import (
    Nest,
    Source,
    as_array,
    as_bytes,
    for_tensorflow,
    map_nest,
)


class Arrays(Source):
    opaque = False

    def __init__(self, arrays: Nest) -> None:
        self._arrays = map_nest(as_array, arrays)
        lengths = map_nest(lambda array: len(array) if array.ndim else None, self._arrays)
        distinct = set(tf.nest.flatten(lengths))
        if len(distinct) != 1 or None in distinct:
            raise ApiError(f"arrays need one row for each example, but have lengths {lengths}")
        self.count = distinct.pop()
        self.in_memory = not any(map(_is_mapped, tf.nest.flatten(self._arrays)))

    def read(self, indices: Positions, seeds: Seeds) -> Nest:
        return map_nest(lambda array: for_tensorflow(array[indices]), self._arrays)

    def labels(self) -> np.ndarray | None:
        arrays = self._arrays
        is_pair = isinstance(arrays, tuple) and len(arrays) == 2
        found = arrays.get("label") if isinstance(arrays, Mapping) else is_pair and arrays[1]
        return found if isinstance(found, np.ndarray) else None

    def fingerprint(self) -> Iterator[bytes]:
        for array in tf.nest.flatten(self._arrays):
            for start in range(0, self.count, 256):  # a mapped file may not fit in memory
                yield as_bytes(array[start : start + 256])


def _is_mapped(array: object) -> bool:
    while array is not None and not isinstance(array, mmap.mmap):
        array = getattr(array, "base", None)
    return array is not None
