"""Noticing that a run waits for its input, and what would help."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import psutil

from ringleader.configs.units import counted

MOST_SHARE = 0.1
_WARM_STEPS, _WARM_SECONDS = 3, 1.0  # in which readers start and buffers fill
_LEAST_SECONDS = 4.0  # of training after that, before anything is said
_BUSY = 0.8  # of a rank's cores' time; above this, more readers would find no core


class CoreTime(NamedTuple):
    cores: int
    idle: float  # seconds, summed over them
    total: float


class Waiting(NamedTuple):
    share: float  # of the training time
    cores: int
    busy: float  # the share of their time in which they worked


def core_time() -> CoreTime:
    """Of the cores that this rank is bound to, so its workers count too."""
    own = os.sched_getaffinity(0)
    times = [each for core, each in enumerate(psutil.cpu_times(percpu=True)) if core in own]
    return CoreTime(len(own), sum(x.idle + x.iowait for x in times), sum(map(sum, times)))


class InputWait:
    """Each rank measures its own. Its longest wait is left out, as one stall is no bottleneck."""

    def __init__(self, read_cores: Callable[[], CoreTime] = core_time) -> None:
        self.avoidable = True  # by more cores, a faster disk or less work
        self._read_cores = read_cores
        self._start: tuple[float, CoreTime] | None = None
        self._steps = 0
        self._seconds = self._waited = self._longest = 0.0
        self._warned = False

    def step(self, seconds: float, waited: float) -> None:
        """`seconds` is the attempt's training time so far."""
        self._steps, self._seconds = self._steps + 1, seconds
        if self._start:
            self._waited, self._longest = self._waited + waited, max(self._longest, waited)
        elif self._steps >= _WARM_STEPS and seconds >= _WARM_SECONDS:
            self._start = seconds, self._read_cores()

    def reading(self) -> Waiting | None:
        """None unless it waits too much."""
        if not (self._start and self.avoidable):
            return None
        began, then = self._start
        span, waited = self._seconds - began - self._longest, self._waited - self._longest
        if span < _LEAST_SECONDS or waited <= MOST_SHARE * span:
            return None
        now = self._read_cores()
        idle = (now.idle - then.idle) / ((now.total - then.total) or 1)
        return Waiting(waited / span, now.cores, 1 - idle)

    def warnings(self, by_rank: Sequence[Waiting | None]) -> Iterator[str]:
        """One in an attempt, of the rank that waits most."""
        waiting = [(each, rank) for rank, each in enumerate(by_rank) if each]
        if self._warned or not waiting:
            return
        self._warned = True
        worst, rank = max(waiting)
        who = "the run" if len(waiting) == len(by_rank) else f"rank {rank}"
        cores = f"with a rank's {counted(worst.cores, 'core')} {worst.busy:.0%} busy"
        advice = (
            "give each rank more cores (resources.cpus_per_rank), or do less for each example: "
            "shrink images with `ringleader pack --short-side`, crop them in decode_image, or "
            "use Data.precompute"
            if worst.busy > _BUSY
            else "read from a faster disk (resources.stage), or from few large files (`ringleader "
            "pack`); give a Python reader workers=, and a tf.data pipeline num_parallel_calls"
        )
        yield f"{who} waits for input {worst.share:.0%} of the time, {cores}; {advice}"
