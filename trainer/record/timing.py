"""Where a rank's time goes, and which rank keeps the others waiting."""

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SLOW_FACTOR = 1.5
SLOW_SECONDS = 0.005  # a step; less than this is noise
SLOW_WINDOWS = 3


class Stopwatch:
    """The time spent on training steps: not on start-up, compiling, scoring or saving."""

    def __init__(self, elapsed: float, now: Callable[[], float] = time.monotonic) -> None:
        self.spent: defaultdict[str, float] = defaultdict(float)
        self._now = now
        self._before = elapsed
        self._since: float | None = None

    @property
    def elapsed(self) -> float:
        return self._before + (0.0 if self._since is None else self._now() - self._since)

    def start(self) -> None:
        if self._since is None:
            self._since = self._now()

    @contextmanager
    def paused(self, purpose: str) -> Iterator[None]:
        running, began = self._since is not None, self._now()
        self._before, self._since = self.elapsed, None
        try:
            yield
        finally:
            self.spent[purpose] += self._now() - began
            if running:
                self.start()


class Stragglers:
    """Names, once, a rank whose own work takes longer than the others' in window after window."""

    def __init__(self) -> None:
        self._windows: Counter[int] = Counter()
        self._named: set[int] = set()

    def warnings(self, busy: list[float], hosts: list[str]) -> Iterator[str]:
        """`busy`: each rank's seconds a step on input and gradients, for an equal share."""
        usual = statistics.median_low(busy)
        for rank, own in enumerate(busy):
            slow = own > usual * SLOW_FACTOR and own - usual > SLOW_SECONDS
            self._windows[rank] = self._windows[rank] + 1 if slow else 0
            if self._windows[rank] == SLOW_WINDOWS and rank not in self._named:
                self._named.add(rank)
                yield (
                    f"rank {rank} on {hosts[rank]} is slow: it takes {own * 1e3:.0f} ms a step "
                    f"where the others take {usual * 1e3:.0f} ms, and they wait for it"
                )
