"""Timing a task's real training step, for a scaling study. Nothing is saved or scored."""

import resource
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import tensorflow as tf

from ringleader.cluster.answers import Measurement, RankTimes
from ringleader.cluster.guard.failures import RunFailure
from ringleader.cluster.placement import RankResources, is_crowded
from ringleader.configs.loader import Loaded
from ringleader.trainer.building.on_ranks import build_on_ranks, make_step, training_batches
from ringleader.trainer.control.stopping import Interrupted, StopVote
from ringleader.trainer.control.tolerance import Tolerance
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.distributed.probe import time_all_reduce
from ringleader.trainer.distributed.replicas import broadcast
from ringleader.trainer.distributed.world import World
from ringleader.trainer.process.runtime import Runtime
from ringleader.trainer.step.report import Report
from ringleader.trainer.step.train_step import TrainStep

_SIZES = [4, *(1 << power for power in range(10, 27, 2))]  # up to 64 MiB
_LONG_ENOUGH_SECONDS = 0.25  # an all-reduce of this length shows the bandwidth


def measure(
    loaded: Loaded, runtime: Runtime, offers: list[RankResources], warmup: int, steps: int
) -> Measurement:
    """Raises Interrupted."""
    config, world = loaded.config, runtime.world
    warn = (lambda text: print(f"warning: {text}")) if world.rank == 0 else lambda _: None
    thawed = config.train.model_copy(update={"freeze": {}})  # those steps need the most
    loaded = replace(loaded, config=config.model_copy(update={"train": thawed}))
    built = build_on_ranks(loaded, runtime, warn)
    broadcast(runtime.collectives, list(built.state.variables.values()))
    step = make_step(config, built, runtime, None, warn)
    batches = training_batches(built, runtime, 0, 0, Tolerance(config.tolerate, world, {}, warn))
    _run(world, step, batches, range(warmup))
    world.barrier()
    seconds = _run(world, step, batches, range(warmup, warmup + steps))

    devices = len(tf.config.list_physical_devices("GPU"))
    own = RankTimes(
        host=runtime.hosts[world.rank],
        host_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        device_bytes=tf.config.experimental.get_memory_info("GPU:0")["peak"] if devices else None,
        shares=is_crowded(world.rank, offers, devices),
        **{name: total / steps for name, total in seconds.items()},
    )
    return Measurement(
        batch_size=config.train.batch_size,
        examples=built.examples["train"],
        device="gpu" if runtime.on_gpu else "cpu",
        library=runtime.collectives.describe(runtime.on_gpu)["library"],
        threads=runtime.threads,
        xla=step.plan.xla,
        gradient_bytes=sum(step.message_bytes),
        messages=len(step.message_bytes),
        ranks=world.gather(own),
        all_reduce=dict(_time_all_reduces(runtime)),
    )


def _run(
    world: World, step: TrainStep, batches: Iterator[Nest], numbers: range
) -> dict[str, float]:
    """As in training, a step's report is read while the next one runs."""
    seconds = dict.fromkeys(("input", "compute", "exchange"), 0.0)
    stop = StopVote(world)

    def settle(pending: Callable[[], Report]) -> None:
        report = pending()
        stop.count(report.votes)
        if stop.agreed:
            raise Interrupted
        if report.problem:
            cause = f"{report.problem} is not finite, so the update would be skipped and not timed"
            raise RunFailure("non_finite", cause, step=report.step)
        seconds["compute"] += report.compute_seconds
        seconds["exchange"] += report.exchange_seconds

    began, pending = time.monotonic(), None
    for number in numbers:
        asked = time.monotonic()
        batch = next(batches)
        seconds["input"] += time.monotonic() - asked
        earlier, pending = pending, step(batch, number, np.array(stop.ballot()))
        world.heartbeat.step = number + 1
        if earlier:
            settle(earlier)
    if pending:
        settle(pending)
    return seconds | {"step": time.monotonic() - began}


def _time_all_reduces(runtime: Runtime) -> Iterator[tuple[int, float]]:
    for size in _SIZES if runtime.world.size > 1 else _SIZES[:1]:
        seconds = time_all_reduce(runtime.collectives, runtime.on_gpu, size)
        yield size, seconds
        if seconds > _LONG_ENOUGH_SECONDS and size >= 1 << 20:
            return
