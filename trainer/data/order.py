"""The global stream of examples: what stands at each position, and which positions are whose.

Runs resume by position, so changing anything here changes the meaning of saved checkpoints.
"""

import zlib
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.int64]
Seeds = NDArray[np.int32]  # two for each position, as tf.random.stateless_* takes them

# More items than these are shuffled without a table, which would take 2 GB and a minute an epoch.
LARGEST_TABLE = 500_000_000
_SHUFFLE, _FEISTEL = "shuffle", "feistel"  # among a manifest's values
_ROUNDS = 8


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
        self._has_table = items <= LARGEST_TABLE

    def continue_from(self, saved: Mapping[str, Any] | None) -> dict[str, Any]:
        """Shuffle as the run did whose manifest has these values. Returns those to save.

        A manifest that says nothing is of a run that had a table, however many its items.
        """
        if saved is not None:
            self._has_table = saved.get(_SHUFFLE) != _FEISTEL
        return {} if self._has_table else {_SHUFFLE: _FEISTEL}

    def items(self, positions: Positions) -> Positions:
        epochs, places = np.divmod(positions // self._copies, self._items)
        if self._shuffled:
            for epoch in np.unique(epochs):
                here = epochs == epoch
                places[here] = self._shuffle(int(epoch), places[here])
        return np.asarray(places, np.int64)

    def stand_in(self, position: int, attempt: int) -> int:
        """The position whose example is tried in place of a bad one, from attempt 1 on.

        It is in the same epoch. Steps of the golden ratio soon leave any damaged stretch.
        """
        length = self._items * self._copies
        ahead = self._items * attempt * 618_034 // 1_000_000 * self._copies
        return position - position % length + (position + ahead) % length

    def seeds(self, positions: Positions) -> Seeds:
        mixed = _mix(self._key + positions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15))
        halves = np.stack([mixed >> np.uint64(33), mixed & np.uint64(0x7FFFFFFF)], axis=-1)
        return halves.astype(np.int32)

    def _shuffle(self, epoch: int, places: Positions) -> np.ndarray:
        if self._has_table:
            return self._permutation(epoch)[places]
        keys = np.random.SeedSequence([self._seed, epoch]).generate_state(_ROUNDS, np.uint64)
        return _feistel(places, self._items, keys.astype(np.uint64))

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


def _feistel(places: Positions, items: int, keys: NDArray[np.uint64]) -> Positions:
    """A permutation of range(items), at these places.

    The network permutes all numbers of an even width in bits. One that comes out too large goes
    through again (cycle walking), on average fewer than four times.
    """
    half = np.uint64(((items - 1).bit_length() + 1) // 2)
    mask = np.uint64((1 << int(half)) - 1)
    values, walking = places.astype(np.uint64), np.arange(len(places))
    while len(walking):
        left, right = values[walking] >> half, values[walking] & mask
        for key in keys:
            left, right = right, left ^ (_mix(right + key) & mask)
        values[walking] = (left << half) | right
        walking = walking[values[walking] >= items]
    return values.astype(np.int64)


def _mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser: neighbouring inputs give unrelated outputs."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))
