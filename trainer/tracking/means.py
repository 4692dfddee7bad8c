"""Means kept as sums and counts, so that they merge exactly over batches, ranks and attempts."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

Sums = Mapping[str, Sequence[Any]]  # a total, which is a number or an array, and a count
COUNTED = "/counted"  # among a step's sums, and never logged: the counts of `log.rate_of`'s term


class Means:
    def __init__(self, sums: Sums | None = None) -> None:
        self.sums: dict[str, tuple[Any, float]] = {}
        self.add(sums or {})

    def add(self, sums: Sums) -> None:
        for name, (total, count) in sums.items():
            old_total, old_count = self.sums.get(name, (0.0, 0.0))
            wide = total.astype(np.float64) if getattr(total, "ndim", 0) else float(total)
            self.sums[name] = (old_total + wide, old_count + float(count))

    def result(self) -> dict[str, Any]:
        sums = self.sums.items()
        return {name: total / count if count else math.nan for name, (total, count) in sums}


def merge(shares: Iterable[Sums]) -> dict[str, Any]:
    """The means of all ranks' sums together."""
    means = Means()
    for sums in shares:
        means.add(sums)
    return means.result()
