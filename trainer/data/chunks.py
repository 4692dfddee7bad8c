"""From positions to the stored items that their examples are made of, and on into tf.data.

Each element that enters a pipeline from Python costs far more than a small item does. So a chunk
holds a whole batch, and items that vary in shape are bundled.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import tee

import numpy as np
import tensorflow as tf

from ringleader.trainer.compat.autograph import unconverted
from ringleader.trainer.data.order import Order, Positions, Seeds
from ringleader.trainer.data.sources.source import Field, Nest, Source, map_nest

# Items, each copy's seed, and a mask of the copies that are wanted.
Chunk = tuple[Nest, Seeds, np.ndarray]

_BUNDLE_BYTES = 1 << 20


@dataclass(frozen=True)
class Chunks:
    source: Source
    order: Order
    copies: int
    model: tuple[int, Nest]  # an item, and the layout that all must share with it

    def items(self, reading: Source, plan: Iterable[Positions], salt: int) -> Iterator[Nest]:
        """Where they are the examples themselves, a batch for each array of positions."""
        requests = ((self.order.items(x), self.order.seeds(x)) for x in plan)
        own, for_source = tee(requests)
        answers = reading.read_each((indices, seeds ^ salt) for indices, seeds in for_source)
        for (indices, _), items in zip(own, answers, strict=True):
            yield self._checked(items, indices)

    def for_maps(self, reading: Source, plan: Iterable[Positions], salt: int) -> Iterator[Chunk]:
        own, for_source = tee(self._requests(plan))
        answers = reading.read_each((x, seeds[:, 0] ^ salt) for x, seeds, _ in for_source)
        for (indices, seeds, wanted), items in zip(own, answers, strict=True):
            yield self._checked(items, indices), seeds, wanted

    def bundled(self, chunks: Iterator[Chunk], size: int) -> Iterator[Chunk]:
        """None spans two batches of `size`, or one's bad item would fail the other."""
        if not self.source.varying:
            yield from chunks
            return
        held, largest, examples = list[Chunk](), 0, 0
        for chunk in chunks:
            own = sum(array.nbytes for array in tf.nest.flatten(chunk[0]))
            if held and max(largest, own) * (len(held) + 1) > _BUNDLE_BYTES:
                yield self._bundle(held)
                held, largest = [], 0
            held.append(chunk)
            largest, examples = max(largest, own), examples + int(np.count_nonzero(chunk[2]))
            if examples % size == 0 or largest > _BUNDLE_BYTES:
                yield self._bundle(held)
                held, largest = [], 0

    def spec(self) -> Nest:
        """Of what `bundled` gives."""

        def of_field(field: Field) -> Nest:
            if None not in field.shape:
                return tf.TensorSpec([None, *field.shape], field.dtype)
            shapes = tf.TensorSpec([None, len(field.shape)], tf.int64)
            return tf.TensorSpec([None, None], field.dtype), shapes

        seeds = tf.TensorSpec([None, self.copies, 2], tf.int32)
        return map_nest(of_field, self.model[1]), seeds, tf.TensorSpec([None, self.copies], tf.bool)

    def unbundled(self, bundles: tf.data.Dataset) -> tf.data.Dataset:
        """Of single items."""

        def restored(field: Field, sent: Nest) -> tf.Tensor:
            if None not in field.shape:
                return sent
            values, shape = sent
            return tf.ensure_shape(tf.reshape(values[: tf.reduce_prod(shape)], shape), field.shape)

        def item(sent: Nest, seeds: tf.Tensor, wanted: tf.Tensor) -> Nest:
            return map_nest(restored, self.model[1], sent), seeds, wanted

        if not self.source.varying:
            return bundles.unbatch()
        return bundles.unbatch().map(unconverted(item))

    def _bundle(self, chunks: list[Chunk]) -> Chunk:
        """An array that varies becomes the start of a row, and its shape."""

        def joined(field: Field, *arrays: np.ndarray) -> Nest:
            if None not in field.shape:
                return np.concatenate(arrays)
            shapes = np.array([array.shape[1:] for array in arrays], np.int64)
            if len(arrays) == 1:
                return arrays[0].reshape(1, -1), shapes
            blank = b"" if field.dtype == object else 0
            rows = np.full((len(arrays), max(array.size for array in arrays)), blank, field.dtype)
            for row, array in zip(rows, arrays, strict=True):
                row[: array.size] = array.ravel()
            return rows, shapes

        items, seeds, wanted = zip(*chunks, strict=True)
        bundle = map_nest(joined, self.model[1], *items)
        return bundle, np.concatenate(seeds), np.concatenate(wanted)

    def _requests(self, plan: Iterable[Positions]) -> Iterator[tuple[Positions, Seeds, np.ndarray]]:
        for positions in plan:
            copy = positions % self.copies
            opens = np.r_[True, (np.diff(positions) != 1) | (copy[1:] == 0)]
            firsts = (positions - copy)[opens]
            wanted = np.zeros((len(firsts), self.copies), bool)
            wanted[np.cumsum(opens) - 1, copy] = True
            indices = self.order.items(firsts)
            seeds = self.order.seeds(firsts[:, None] + np.arange(self.copies))
            if self.source.varying:
                yield from zip(indices[:, None], seeds[:, None], wanted[:, None], strict=True)
            else:
                yield indices, seeds, wanted

    def _checked(self, items: Nest, indices: Positions) -> Nest:
        """TensorFlow would cast a wrong type without a word, and name no item for a shape."""
        if (found := self.source.layout(items)) != self.model[1]:
            raise self.source.mismatch(int(indices[0]), found, *self.model)
        return items
