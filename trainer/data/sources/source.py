"""What every source of stored items offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ringleader.trainer.data.order import Positions, Seeds

# An array, or dicts and tuples of arrays.
Nest = Any


class Source(ABC):
    count: int
    varying = False  # items differ in shape, and so are read one at a time

    @abstractmethod
    def read(self, indices: Positions, seeds: Seeds) -> Nest:
        """These items, stacked along a new first axis."""

    def read_each(self, requests: Iterable[tuple[Positions, Seeds]]) -> Iterator[Nest]:
        """The answer to each request in turn. A source may work ahead."""
        return (self.read(indices, seeds) for indices, seeds in requests)

    def describe(self, index: int) -> str:
        """Where an item is stored, for an error message."""
        return f"item {index}"


def for_tensorflow(value: Any) -> np.ndarray:
    """NumPy's default float is 64 bits wide and Keras's 32; text travels as objects."""
    array = np.asarray(value, object if isinstance(value, bytes | str) else None)
    if array.dtype == np.float64:
        return array.astype(np.float32)
    if array.dtype.kind in "SU":
        return array.astype(object)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
