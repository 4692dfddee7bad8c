"""Which rank keeps the others waiting."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

SLOW_FACTOR = 1.5
SLOW_SECONDS = 0.005  # a step; less than this is noise
SLOW_WINDOWS = 3


class Stragglers:
    """Names, once, a rank whose own work takes longer than the others' in window after window."""

    def __init__(self, hosts: Sequence[str]) -> None:
        self._hosts = hosts
        self._windows: Counter[int] = Counter()
        self._named: set[int] = set()

    def warnings(self, busy: list[float]) -> Iterator[str]:
        """`busy` is by rank."""
        usual = statistics.median_low(busy or [0.0])
        for rank, own in enumerate(busy):
            slow = own > usual * SLOW_FACTOR and own - usual > SLOW_SECONDS
            self._windows[rank] = self._windows[rank] + 1 if slow else 0
            if self._windows[rank] == SLOW_WINDOWS and rank not in self._named:
                self._named.add(rank)
                yield (
                    f"rank {rank} on {self._hosts[rank]} is a straggler: it takes "
                    f"{own * 1e3:.0f} ms a step where the others take {usual * 1e3:.0f} ms, and "
                    "they wait for it"
                )
