"""What a rank does in one job of a scaling study, whether it times a task or a script."""

import math
import re
import resource
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ringleader.cluster.answers import Measurement, RankTimes
from ringleader.cluster.guard.gpu_samples import ENOUGH_SECONDS
from ringleader.cluster.placement import RankResources, is_crowded, narrowed
from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.schema import Config
from ringleader.trainer.distributed.world import World
from ringleader.trainer.process.runtime import Runtime

_SIZES = [4, *(1 << power for power in range(10, 27, 2))]  # up to 64 MiB
_LONG_ENOUGH_SECONDS = 0.25  # an all-reduce of this length shows the bandwidth


@dataclass(frozen=True)
class Timed:
    steps: int
    per_step: Mapping[str, float]  # seconds, by the fields of RankTimes
    span: tuple[float, float]  # by time.monotonic, of steps with no long pause between them


class MeasuringJob:
    def __init__(
        self, world: World, config: Config, folder: RunFolder, warmup: int, steps: int
    ) -> None:
        """A collective, before TensorFlow starts: a rank takes as many cores at every count."""
        self.warmup, self.steps = warmup, steps
        self._world, self._folder = world, folder
        self._offers = world.all_gather(RankResources.read())
        if cores := config.resources.cpus_per_rank:
            narrowed(world.rank, self._offers, cores).bind()

    def more_steps(self, steps: int, began: float, ended: float) -> int:
        """A collective: how many must follow these, for NVML to tell the GPU's utilisation."""
        sampled = self._world.heartbeat.gpu.between(began, ended) is not None
        lacking = ENOUGH_SECONDS / (ended - began) - 1 if sampled else 0
        return self._world.highest(max(math.ceil(steps * lacking), 0))

    def record(self, runtime: Runtime, timed: Timed, **facts: Any) -> None:
        """A collective, which also times all-reduces. `facts` are further fields of Measurement."""
        import tensorflow as tf

        world, devices = self._world, len(tf.config.list_physical_devices("GPU"))
        memory = tf.config.experimental.get_memory_info("GPU:0")["peak"] if devices else None
        own = RankTimes(
            host=runtime.hosts[world.rank],
            processor=_processor(),
            host_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
            device_bytes=memory,
            shares=is_crowded(world.rank, self._offers, devices),
            gpu=world.heartbeat.gpu.between(*timed.span),
            **timed.per_step,
        )
        found = Measurement(
            steps=timed.steps,
            device="gpu" if runtime.on_gpu else "cpu",
            library=runtime.collectives.describe(runtime.on_gpu)["library"],
            versions=runtime.versions,
            threads=runtime.threads,
            ranks=world.gather(own),
            all_reduce=dict(_time_all_reduces(runtime)),
            **facts,
        )
        if world.rank == 0:
            found.write(self._folder.measurement)


def _time_all_reduces(runtime: Runtime) -> Iterator[tuple[int, float]]:
    from ringleader.trainer.distributed.probe import time_all_reduce

    for size in _SIZES if runtime.world.size > 1 else _SIZES[:1]:
        seconds = time_all_reduce(runtime.collectives, runtime.on_gpu, size)
        yield size, seconds
        if seconds > _LONG_ENOUGH_SECONDS and size >= 1 << 20:
            return


def _processor() -> str | None:
    found = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else None
