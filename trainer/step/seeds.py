"""Repeatable random draws that differ from rank to rank.

Left alone, dropout draws the same mask on every rank, from a state that a resume would lose.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.compat.keras_internals import global_seed_generator, raw

_SEED_RANGE = 1 << 30


class Generators:
    """Every Keras generator of some objects. Each one's state is a seed and a count of draws.

    A script seeds its own, and must draw on one rank what plain Keras would. So it keeps their
    states, which `separate` makes differ and a checkpoint holds. A task has `Seeds` instead.
    """

    def __init__(self, inventory: Inventory) -> None:
        generators = [*inventory.generators, global_seed_generator()]
        self.states = [raw(generator.state) for generator in generators]

    def read(self) -> list[list[int]]:
        return [state.numpy().tolist() for state in self.states]

    def assign(self, values: Sequence[Sequence[int] | tf.Tensor]) -> None:
        for state, value in zip(self.states, values, strict=False):
            state.assign(tf.cast(value, state.dtype))

    def separate(self, rank: int, on_rank_0: Sequence[list[int]]) -> None:
        """Move this rank's seeds away from rank 0's, where they are the same."""
        for state, (seed, count) in zip(self.states, on_rank_0, strict=False):
            if rank and state.numpy().tolist() == [seed, count]:
                state.assign([(seed + rank * 1_000_003) % _SEED_RANGE, count])


class RankSeeds:
    """Seeds the generators from the run's seed, the rank, the step and the micro-batch."""

    def __init__(self, inventory: Inventory, seed: int, rank: int, training: bool) -> None:
        self._generators = Generators(inventory)
        random = np.random.default_rng([seed, rank, training])
        keys = random.integers(_SEED_RANGE, size=(len(self._generators.states), 2))
        # With a constant, each rank would compile code of its own, which no other could reuse.
        self._keys = tf.Variable(keys, trainable=False)
        random = np.random.default_rng([seed, 0, training, 1])
        self._shared_keys = random.integers(_SEED_RANGE, size=keys.shape)

    def reseed(self, step: tf.Tensor, piece: tf.Tensor) -> None:
        self._assign(self._keys, step, piece)

    def reseed_alike(self, step: tf.Tensor, piece: tf.Tensor) -> None:
        """For code that must draw the same on every rank."""
        self._assign(self._shared_keys, step, piece)

    def _assign(self, keys: np.ndarray | tf.Variable, step: tf.Tensor, piece: tf.Tensor) -> None:
        # A generator counts its own draws in its second word, so the step goes into the first.
        offset = tf.stack([tf.cast(step, tf.int64), tf.cast(piece, tf.int64) * 4099])
        self._generators.assign(tf.unstack((offset + keys) % _SEED_RANGE))
