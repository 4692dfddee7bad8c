"""Timing a task's real training step, and its parts."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ringleader.cluster.guard.failures import RunFailure
from ringleader.configs.loader import Loaded
from ringleader.trainer.building.on_ranks import build_on_ranks, make_step, training_batches
from ringleader.trainer.control.stopping import Interrupted, StopVote
from ringleader.trainer.control.tolerance import Tolerance
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.distributed.replicas import broadcast
from ringleader.trainer.distributed.world import World
from ringleader.trainer.measuring.job import MeasuringJob, Timed
from ringleader.trainer.process.runtime import Runtime
from ringleader.trainer.step.report import Report
from ringleader.trainer.step.train_step import TrainStep


def measure(loaded: Loaded, runtime: Runtime, job: MeasuringJob) -> None:
    """Raises Interrupted."""
    config, world = loaded.config, runtime.world
    warn = (lambda text: print(f"warning: {text}")) if world.rank == 0 else lambda _: None
    thawed = config.train.model_copy(update={"freeze": {}})  # those steps need the most
    loaded = replace(loaded, config=config.model_copy(update={"train": thawed}))
    built = build_on_ranks(loaded, runtime, warn)
    broadcast(runtime.collectives, list(built.state.variables.values()))
    step = make_step(config, built, runtime, None, warn)
    batches = training_batches(built, runtime, 0, 0, Tolerance(config.tolerate, world, {}, warn))
    _run(world, step, batches, range(job.warmup))
    world.barrier()
    seconds, steps, more, began = Counter[str](), 0, job.steps, time.monotonic()
    while more:
        first = job.warmup + steps
        seconds.update(_run(world, step, batches, range(first, first + more)))
        steps, ended = steps + more, time.monotonic()
        more = job.more_steps(steps, began, ended)
    weights = built.inventory.weights.values()
    job.record(
        runtime,
        Timed(steps, {name: total / steps for name, total in seconds.items()}, (began, ended)),
        batch_size=config.train.batch_size,
        examples=built.examples["train"],
        parameters=sum(math.prod(weight.shape) for weight in weights if weight.trainable),
        xla=step.plan.xla,
        gradient_bytes=sum(step.message_bytes),
        messages=len(step.message_bytes),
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
