"""The global stream of examples: what stands at each position, and which positions are whose.

Runs resume by position, so changing anything here changes the meaning of saved checkpoints.
"""

import zlib
from collections.abc import Iterator
from itertools import count

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.int64]
Seeds = NDArray[np.int32]  # two for each position, as tf.random.stateless_* takes them


class Order:
    """`copies` examples in a row come from each stored item, so that it is read only once."""

    def __init__(self, items: int, copies: int, seed: int, split: str, shuffled: bool) -> None:
        self._items = items
        self._copies = copies
        self._seed = seed
        self._shuffled = shuffled
        stream = (seed << 32) | zlib.crc32(f"{split}/{shuffled}".encode())
        self._key = _mix(np.array([stream], np.uint64))
        self._latest: tuple[int, np.ndarray] | None = None

    def items(self, positions: Positions) -> Positions:
        epochs, places = np.divmod(positions // self._copies, self._items)
        if self._shuffled:
            for epoch in np.unique(epochs):
                here = epochs == epoch
                places[here] = self._permutation(int(epoch))[places[here]]
        return np.asarray(places, np.int64)

    def seeds(self, positions: Positions) -> Seeds:
        mixed = _mix(self._key + positions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15))
        halves = np.stack([mixed >> np.uint64(33), mixed & np.uint64(0x7FFFFFFF)], axis=-1)
        return halves.astype(np.int32)

    def _permutation(self, epoch: int) -> np.ndarray:
        """NumPy's `permutation`, in half the memory: all that grows with the number of items."""
        latest = self._latest  # another thread may replace it
        if latest is None or latest[0] != epoch:
            latest = self._latest = None
            shuffle = np.arange(self._items, dtype=np.uint32 if self._items < 2**32 else np.int64)
            np.random.default_rng([self._seed, epoch]).shuffle(shuffle)
            latest = self._latest = (epoch, shuffle)
        return latest[1]


class StreamOrder(Order):
    """For a source that can only be read in its own order, and repeats by itself."""

    def items(self, positions: Positions) -> Positions:
        return positions // self._copies


def share(batch_size: int, rank: int, size: int) -> range:
    """A rank's places in a global batch. The first ranks take one more if it does not divide."""
    each, extra = divmod(batch_size, size)
    start = rank * each + min(rank, extra)
    return range(start, start + each + (rank < extra))


def training_positions(start: int, batch_size: int, own: range) -> Iterator[Positions]:
    for first in count(start, batch_size):
        yield np.arange(first + own.start, first + own.stop, dtype=np.int64)


def scoring_positions(examples: int, each: int, rank: int, size: int) -> Iterator[Positions]:
    """As many batches on every rank. Positions from `examples` on are padding."""
    for first in range(0, examples, each * size):
        yield np.arange(first + rank * each, first + (rank + 1) * each, dtype=np.int64)


def _mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser: neighbouring inputs give unrelated outputs."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))
