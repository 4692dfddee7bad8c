"""A rank that times what being ready for a rescue adds to a step, in pairs with a bare step."""

import random
import statistics
import time
from contextlib import nullcontext
from typing import Any

import numpy as np

from benchmarks.launching import settings
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.placement import Started
from ringleader.cluster.protocol import Exit
from ringleader.configs.loader import load
from ringleader.trainer.distributed.world import World
from ringleader.trainer.process.runtime import start_runtime

BLOCKS, PAIRS = 10, 150


def unready(step: Any) -> None:
    """Before it is traced. It then neither sends nor keeps anything for a rescue."""
    step.commit.expect = lambda *_: None
    step.commit.updating = lambda _, loss, *__: nullcontext((loss, lambda *_: None))


def main() -> None:
    name, *overrides = settings("Normed", 1)
    loaded = load(name, overrides)
    world = World(Heartbeat(), Started.read(), loaded.config)
    runtime = start_runtime(world, loaded.config.train)
    from ringleader.trainer.building.on_ranks import build_on_ranks, make_step

    built = build_on_ranks(loaded, runtime, print)
    ready, bare = (make_step(loaded.config, built, runtime, None, print) for _ in range(2))
    unready(bare)
    batch, order = built.first_batch(), random.Random(0)

    def pair() -> float:
        seconds = {}
        for step in order.sample([ready, bare], 2):
            began = time.perf_counter()
            step(batch, 0, np.zeros(3))()
            seconds[step] = time.perf_counter() - began
        return seconds[ready] / seconds[bare]

    _, *blocks = (statistics.median(pair() for _ in range(PAIRS)) for _ in range(BLOCKS + 1))
    if world.rank == 0:
        spread = statistics.stdev(blocks) / BLOCKS**0.5
        cost = statistics.mean(blocks) - 1
        met = "met" if cost < 0.01 else "missed"
        print(
            f"  a step costs {cost:+.2%} (standard error {spread:.2%}); the target of 1% is {met}"
        )
    world.leave(Exit.FINISHED)


if __name__ == "__main__":
    main()
