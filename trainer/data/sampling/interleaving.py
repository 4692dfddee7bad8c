"""Taking turns among parts, in given proportions, so that any turn is found without the others."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from ringleader.trainer.data.order import Positions

_ROUND = 4096  # turns that are shuffled among themselves


class Interleaving:
    """After each round, and each epoch, every part has had its share of all turns so far."""

    def __init__(self, shares: Sequence[Fraction], epoch: int, seed: int) -> None:
        self._shares, self._epoch, self._seed = shares, epoch, seed
        self._latest: tuple[int, Positions, Positions] | None = None

    def __call__(self, turns: Positions) -> tuple[Positions, Positions]:
        """Whose each turn is, and how many turns that part has had before it."""
        places = turns % self._epoch % _ROUND
        starts, parts, before = turns - places, np.empty_like(turns), np.empty_like(turns)
        for start in np.unique(starts).tolist():
            here, (_, whose, earlier) = starts == start, self._round(start)
            parts[here], before[here] = whose[places[here]], earlier[places[here]]
        return parts, before

    def _round(self, start: int) -> tuple[int, Positions, Positions]:
        latest = self._latest  # another thread may replace it
        if latest is None or latest[0] != start:
            length = min(_ROUND, self._epoch - start % self._epoch)
            first, last = self._apportioned(start), self._apportioned(start + length)
            parts = np.repeat(np.arange(len(first)), last - first)
            np.random.default_rng([self._seed, start]).shuffle(parts)
            before = np.empty_like(parts)
            before[parts.argsort(kind="stable")] = np.concatenate(list(map(np.arange, first, last)))
            latest = self._latest = start, parts, before
        return latest

    def _apportioned(self, turns: int) -> Positions:
        """Small parts come first and are rounded up, so that none waits long for its first turn.

        Each takes its share of what the earlier ones have left, so no count ever falls.
        """
        counts, rest = np.zeros(len(self._shares), np.int64), sum(self._shares)
        for part, share in sorted(enumerate(self._shares), key=lambda pair: pair[1]):
            counts[part] = own = math.ceil(turns * share / rest)
            turns, rest = turns - own, rest - share
        return counts
