"""The latest readings of a rank's GPU, in the page that the rank shares with its guard."""

import ctypes
import math
import statistics
from typing import NamedTuple

from ringleader.cluster.run.records import GpuUse

SAMPLE_SECONDS = 0.5
# NVML's utilisation is a mean over its last period, which lasts up to a second.
NVML_PERIOD_SECONDS = 1.0
# A span of this length has all the figures.
ENOUGH_SECONDS = 3.0
_KEPT = 512


class Sample(NamedTuple):
    at: float  # by time.monotonic, which all processes of a host share
    utilization: float | None = None
    memory_bytes: float | None = None
    memory_total_bytes: float | None = None
    joules: float | None = None  # since the driver was loaded


class GpuSamples(ctypes.Structure):
    _fields_ = (
        ("taken", ctypes.c_char * 33),  # from the rank: its GPU's UUID as CUDA has it, in hex
        ("_uuid", ctypes.c_char * 96),
        ("_name", ctypes.c_char * 96),
        ("_count", ctypes.c_uint64),
        ("_ring", ctypes.c_double * len(Sample._fields) * _KEPT),
    )
    taken: bytes
    _count: int

    def add(self, uuid: str, name: str | None, sample: Sample) -> None:
        self._uuid, self._name = uuid.encode()[:95], (name or "").encode()[:95]
        self._ring[self._count % _KEPT][:] = [math.nan if x is None else x for x in sample]
        self._count += 1

    def between(self, began: float, ended: float) -> GpuUse | None:
        """Over the span's last four minutes at most. It never waits, and never calls NVML."""
        count = self._count
        # Without the oldest, which the sampler overwrites next.
        rows = [self._ring[n % _KEPT][:] for n in range(max(0, count - _KEPT + 1), count)]
        if not rows:
            return None
        kept = [Sample(at, *(None if math.isnan(x) else x for x in rest)) for at, *rest in rows]
        inside = [x for x in kept if began <= x.at <= ended]
        settled = [x for x in inside if x.at >= began + NVML_PERIOD_SECONDS]
        busy = [x.utilization for x in settled if x.utilization is not None]
        memory = [int(x.memory_bytes) for x in inside if x.memory_bytes is not None]
        return GpuUse(
            uuid=self._uuid.decode(),
            name=self._name.decode(errors="replace") or None,
            utilization=statistics.fmean(busy) if len(busy) > 1 else None,
            memory_bytes=max(memory, default=None),
            memory_total_bytes=max(int(x.memory_total_bytes or 0) for x in kept) or None,
            watts=_mean_watts([(x.at, x.joules) for x in inside if x.joules is not None]),
        )


def _mean_watts(counter: list[tuple[float, float]]) -> float | None:
    """None if the counter was reset, or if its own steps would show in so short a span."""
    times, joules = [at for at, _ in counter], [count for _, count in counter]
    if not counter or times[-1] - times[0] < NVML_PERIOD_SECONDS or joules != sorted(joules):
        return None
    return (joules[-1] - joules[0]) / (times[-1] - times[0]) or None
