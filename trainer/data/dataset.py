"""Data: a split of examples that can be read at any position."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import tensorflow as tf

from ringleader.configs.errors import UsageError
from ringleader.trainer.data.sources.arrays import Arrays
from ringleader.trainer.data.sources.reader import Read, Reader
from ringleader.trainer.data.sources.source import Nest, Source

Transform = Callable[[Nest, tf.Tensor], Nest]


@dataclass(frozen=True)
class Data:
    """Make one with a `from_...` method. The trainer does all shuffling, sharding and batching."""

    _source: Source
    _item_maps: tuple[Transform, ...] = ()
    _copies: int = 1
    _example_maps: tuple[Transform, ...] = ()

    @classmethod
    def from_arrays(cls, arrays: Nest) -> "Data":
        """An array, or a dict or tuple of arrays, with one row for each example."""
        return cls(Arrays(arrays))

    @classmethod
    def from_index(cls, count: int, read: Read, *, varying: bool = False) -> "Data":
        """`read(index, rng)` returns one item as NumPy values, drawing only from `rng`."""
        return cls(Reader(count, read, varying))

    def map(self, transform: Transform) -> "Data":
        """Apply TensorFlow code `transform(example, seed)`; `seed` is for tf.random.stateless_*."""
        if self._copies == 1:
            return replace(self, _item_maps=(*self._item_maps, transform))
        return replace(self, _example_maps=(*self._example_maps, transform))

    def expand(self, copies: int) -> "Data":
        """Make several examples of each item. Earlier maps run once, later ones for each copy."""
        if copies < 1 or self._copies > 1:
            raise UsageError("Data.expand takes a count of at least 1, and applies only once")
        return replace(self, _copies=copies)

    def __len__(self) -> int:
        return self._source.count * self._copies
