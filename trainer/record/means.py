"""Means kept as sums and counts, so that they merge exactly over batches, ranks and attempts."""

import math
from collections.abc import Mapping, Sequence

Sums = Mapping[str, Sequence[float]]


class Means:
    def __init__(self, sums: Sums | None = None) -> None:
        self.sums: dict[str, tuple[float, float]] = {}
        self.add(sums or {})

    def add(self, sums: Sums) -> None:
        for name, (total, count) in sums.items():
            old_total, old_count = self.sums.get(name, (0.0, 0.0))
            self.sums[name] = (old_total + float(total), old_count + float(count))

    def result(self) -> dict[str, float]:
        sums = self.sums.items()
        return {name: total / count if count else math.nan for name, (total, count) in sums}
