"""How long one all-reduce takes."""

import statistics
import time

import tensorflow as tf

from ringleader.cluster.guard.failures import RunFailure
from ringleader.trainer.distributed.collectives import Collectives

_MOST_REPEATS = 20
_LEAST_REPEATS = 3
_SECONDS = 0.5


def time_all_reduce(collectives: Collectives, on_gpu: bool, size: int) -> float:
    """A collective: the slowest rank's median for `size` bytes, in seconds."""
    world = collectives.world
    expected = world.size * (world.size + 1) // 2
    # A constant would stay on the CPU, and silently go through MPI and not through NCCL.
    with tf.device("GPU:0" if on_gpu else "CPU:0"):
        own = tf.Variable(tf.fill([size // 4], world.rank + 1.0))
        all_reduce = tf.function(
            lambda: collectives.sum_group([own.read_value()])[0], autograph=False
        )
        world.heartbeat.beat("in the first all-reduce")
        if not (all_reduce().numpy() == expected).all():
            raise RunFailure("error", f"the all-reduce gave a wrong sum, not {expected}")
        times: list[float] = []
        while len(times) < _LEAST_REPEATS or not world.highest(
            len(times) >= _MOST_REPEATS or sum(times) > _SECONDS
        ):
            world.heartbeat.beat("timing the all-reduce")
            began = time.perf_counter()
            all_reduce()
            if on_gpu:
                tf.test.experimental.sync_devices()
            times.append(time.perf_counter() - began)
    return max(world.all_gather(statistics.median(times)))
