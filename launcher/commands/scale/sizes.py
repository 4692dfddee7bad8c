"""The repeats of one size, taken together. Times are seconds for one step."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from ringleader.cluster.answers import Measurement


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

    @property
    def is_split(self) -> bool:
        """Whether `compute` and `exchange` are known, as they are not for a script."""
        return self.first.ranks[0].exchange is not None

    def part(self, name: str) -> float:
        """The ranks' mean time for `input`, `compute` or `exchange`."""
        times = ([getattr(rank, name) for rank in repeat.ranks] for repeat in self.repeats)
        return float(statistics.median(map(statistics.mean, times)))

    @property
    def work(self) -> float:
        """What a step would take with no exchange."""
        return self.step - self.part("exchange")

    @property
    def slowest(self) -> tuple[int, float]:
        """The rank whose own work takes longest, and by what factor over the median rank's."""
        own_work = [[r.input + (r.compute or 0) for r in repeat.ranks] for repeat in self.repeats]
        busy = [statistics.median(times) for times in zip(*own_work, strict=True)]
        return busy.index(max(busy)), max(busy) / statistics.median_low(busy)

    @property
    def all_reduce(self) -> dict[int, float]:
        timed = [repeat.all_reduce for repeat in self.repeats]
        sizes = sorted({size for times in timed for size in times})
        return {size: statistics.median(t[size] for t in timed if size in t) for size in sizes}

    def peak(self, name: str) -> int | None:
        values = [getattr(rank, name) for repeat in self.repeats for rank in repeat.ranks]
        return max(filter(None, values), default=None)

    @property
    def utilizations(self) -> list[float] | None:
        """Of each rank's GPU, over the repeats in which NVML gave all of them."""
        shares = [
            [r.gpu.utilization for r in repeat.ranks if r.gpu and r.gpu.utilization is not None]
            for repeat in self.repeats
        ]
        whole = [known for known in shares if len(known) == self.ranks]
        return [statistics.median(own) for own in zip(*whole, strict=True)] or None

    @property
    def gpu_memory(self) -> int | None:
        gpus = [rank.gpu for repeat in self.repeats for rank in repeat.ranks if rank.gpu]
        return max(filter(None, (gpu.memory_bytes for gpu in gpus)), default=None)

    @property
    def power(self) -> tuple[float, int] | None:
        """The watts of all GPUs together, and how many they are. Ranks may share one."""
        totals = []
        for repeat in self.repeats:
            gpus = [(r.gpu.uuid, r.gpu.watts) for r in repeat.ranks if r.gpu and r.gpu.watts]
            if len(gpus) == self.ranks:
                totals.append((sum(dict(gpus).values()), len(dict(gpus))))
        return (statistics.median(x for x, _ in totals), totals[0][1]) if totals else None
