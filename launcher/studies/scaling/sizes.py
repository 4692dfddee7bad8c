"""The repeats of one size, taken together. Times are seconds for one step."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ringleader.cluster.measurement import Measurement, RankTimes


@dataclass(frozen=True)
class Size:
    repeats: Sequence[Measurement]

    @property
    def first(self) -> Measurement:
        return self.repeats[0]

    @property
    def ranks(self) -> int:
        return len(self.first.ranks)

    @property
    def nodes(self) -> int:
        return len({rank.host for rank in self.first.ranks})

    @property
    def crowded(self) -> bool:
        return any(rank.shares for repeat in self.repeats for rank in repeat.ranks)

    @property
    def throughputs(self) -> list[float]:
        return [repeat.batch_size / max(r.step for r in repeat.ranks) for repeat in self.repeats]

    @property
    def throughput(self) -> float:
        return statistics.median(self.throughputs)

    @property
    def step(self) -> float:
        return self.first.batch_size / self.throughput

    def part(self, name: str) -> float:
        """The ranks' mean time for `input`, `compute` or `exchange`."""
        return self._median(lambda ranks: statistics.mean(getattr(rank, name) for rank in ranks))

    @property
    def work(self) -> float:
        """What a step would take with no exchange."""
        return self.step - self.part("exchange")

    @property
    def slowest(self) -> tuple[int, float]:
        """The rank whose own work takes longest, and by what factor over the median rank's."""
        busy = [
            self._median(lambda ranks, n=number: ranks[n].input + ranks[n].compute)  # type: ignore[misc]
            for number in range(self.ranks)
        ]
        return busy.index(max(busy)), max(busy) / statistics.median_low(busy)

    @property
    def all_reduce(self) -> dict[int, float]:
        sizes = sorted({size for repeat in self.repeats for size in repeat.all_reduce})
        return {
            size: statistics.median(
                r.all_reduce[size] for r in self.repeats if size in r.all_reduce
            )
            for size in sizes
        }

    def peak(self, name: str) -> int | None:
        values = [getattr(rank, name) for repeat in self.repeats for rank in repeat.ranks]
        return max(filter(None, values), default=None)

    def _median(self, of: Callable[[list[RankTimes]], float]) -> float:
        return statistics.median(of(repeat.ranks) for repeat in self.repeats)
