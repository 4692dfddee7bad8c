"""A latency and bandwidth model of the ring, fitted to measurements. Times are in seconds.

An all-reduce of B bytes on n ranks makes 2(n - 1) hops, each with B/n bytes. A step is a rank's own
work, plus the ring's time for its messages, plus an offset: waiting for slower ranks raises that,
and overlap with the backward pass lowers it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from ringleader.launcher.commands.scale.sizes import Size


@dataclass(frozen=True)
class Projection:
    overhead: float  # of an all-reduce, whatever its size and the ranks
    latency: float  # of a hop
    per_byte: float
    fixed_work: float
    work_per_example: float
    gradient_bytes: int
    messages: int
    offset: float = 0.0

    def ring(self, ranks: int) -> float:
        hop = self.messages * self.latency + self.gradient_bytes / ranks * self.per_byte
        return self.overhead + 2 * (ranks - 1) * hop

    def step(self, ranks: int, batch_size: int) -> float:
        work = self.fixed_work + self.work_per_example * batch_size / ranks
        return work + max(self.ring(ranks) + self.offset, 0.0)


def fitted_sizes(sizes: Sequence[Size]) -> list[Size]:
    """Crowded sizes count only if no other size has several ranks."""
    fair = [size for size in sizes if not size.crowded]
    return fair if any(size.ranks > 1 for size in fair) else list(sizes)


def fit(sizes: Sequence[Size]) -> Projection | None:
    """None without a size of several ranks, or for a script, whose exchange is not timed."""
    largest, first = sizes[-1], sizes[-1].first
    if largest.ranks == 1 or not largest.is_split:
        return None
    assert first.gradient_bytes is not None and first.messages is not None
    # A ring is as slow as its slowest link, so one host's say nothing about several.
    alike = [s for s in sizes if s.ranks == 1 or (s.nodes > 1) == (largest.nodes > 1)]
    # One count cannot tell a fixed cost from the hops', and without those any job would scale.
    has_fixed = len({s.ranks for s in alike if s.all_reduce}) > 1
    samples = [
        ([has_fixed, 2 * (s.ranks - 1), 2 * (s.ranks - 1) / s.ranks * size], seconds)
        for s in alike
        for size, seconds in s.all_reduce.items()
    ]
    overhead, latency, per_byte = _least_squares(samples)
    shares = [([1, s.first.batch_size / s.ranks], s.work) for s in sizes]
    if len({row[1] for row, _ in shares}) > 1:
        fixed, per_example = _least_squares(shares)
    else:
        per_example = (largest.part("input") + largest.part("compute")) / shares[0][0][1]
        fixed = largest.work - per_example * shares[0][0][1]
    model = Projection(
        overhead, latency, per_byte, fixed, per_example, first.gradient_bytes, first.messages
    )
    return replace(model, offset=largest.part("exchange") - model.ring(largest.ranks))


def left_out_error(sizes: Sequence[Size]) -> float | None:
    """By what share a fit to the smaller sizes overestimates the largest one's throughput."""
    *smaller, largest = sizes
    if not smaller or (model := fit(smaller)) is None:
        return None
    return largest.step / model.step(largest.ranks, largest.first.batch_size) - 1


def _least_squares(samples: Sequence[tuple[Sequence[float], float]]) -> list[float]:
    """Coefficients that are not negative, for the least relative error."""
    rows = np.array([np.divide(row, value) for row, value in samples])
    ones, width = np.ones(len(rows)), rows.shape[1]
    candidates = [np.zeros(width)]
    for count in range(1, width + 1):
        for columns in map(list, combinations(range(width), count)):
            coefficients, scales = np.zeros(width), np.maximum(rows[:, columns].max(0), 1e-30)
            coefficients[columns] = np.linalg.lstsq(rows[:, columns] / scales, ones)[0] / scales
            if (coefficients >= 0).all():
                candidates.append(coefficients)
    best = min(candidates, key=lambda c: round(float(np.square(rows @ c - ones).sum()), 9))
    return [float(value) for value in best]
