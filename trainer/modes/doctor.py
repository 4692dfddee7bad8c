"""One rank of `ringleader doctor`: start as training does, say what it found, time all-reduces."""

import argparse
import os
import statistics
import sys
import time
from functools import partial

from ringleader.cluster.examination import Examination, RankView
from ringleader.cluster.folder import RunFolder
from ringleader.cluster.guard.guard import Guard
from ringleader.cluster.placement import Started
from ringleader.cluster.protocol import Exit
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load
from ringleader.configs.schema import Config
from ringleader.trainer.comm.world import World
from ringleader.trainer.failures import RunFailure, summary
from ringleader.trainer.process import run_rank
from ringleader.trainer.runtime import Runtime, start_runtime

_SIZES = (4, 16 << 20)  # bytes: one shows the latency, the other the bandwidth
_MOST_REPEATS = 20
_SECONDS_PER_SIZE = 1.0


def examine(config: Config, folder: RunFolder, world: World) -> Exit:
    runtime = _start(world, config)
    views = world.gather(_view(runtime))
    found = Examination.model_validate(
        {"ranks": views} | runtime.collectives.describe(runtime.on_gpu)
    )
    alike = len(set(world.all_gather(runtime.on_gpu))) == 1  # otherwise an all-reduce would hang
    for size in (None, *_SIZES) if alike else (None,):
        if size:
            found.seconds[size] = _time_all_reduce(runtime, size)
        if world.rank == 0:  # each time, so that a failure leaves what was learnt before it
            found.write(Examination.path(folder))
    return Exit.FINISHED


def _start(world: World, config: Config) -> Runtime:
    try:
        return start_runtime(world, config.train)
    except UsageError as error:
        raise RunFailure("error", str(error).partition("\n")[0]) from None
    except Exception as error:
        if "keras" in sys.modules:
            raise
        raise RunFailure("error", f"TensorFlow does not load: {summary(error)}") from None


def _view(runtime: Runtime) -> RankView:
    import tensorflow as tf

    own = tf.config.get_visible_devices("GPU")
    details = tf.config.experimental.get_device_details(own[0]) if own else {}
    return RankView(
        host=runtime.hosts[runtime.world.rank],
        python=sys.executable,
        versions=runtime.versions,
        threads=runtime.threads,
        gpu=details.get("device_name", "GPU") if own else None,
        has_driver=os.path.exists("/dev/nvidiactl"),
        visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"),
        has_nccl=runtime.collectives.has_nccl,
    )


def _time_all_reduce(runtime: Runtime, size: int) -> float:
    """The median of the slowest rank, in seconds."""
    import tensorflow as tf

    world = runtime.world
    expected = world.size * (world.size + 1) // 2
    # A constant would stay on the CPU, and silently go through MPI and not through NCCL.
    with tf.device("GPU:0" if runtime.on_gpu else "CPU:0"):
        own = tf.Variable(tf.fill([size // 4], world.rank + 1.0))
        all_reduce = tf.function(
            lambda: runtime.collectives.sum_group([own.read_value()])[0], autograph=False
        )
        world.pulse.beat("in the first all-reduce")
        if not (all_reduce().numpy() == expected).all():
            raise RunFailure("error", f"the all-reduce gave a wrong sum, not {expected}")
        times: list[float] = []
        while not world.highest(len(times) >= _MOST_REPEATS or sum(times) > _SECONDS_PER_SIZE):
            world.pulse.beat("timing the all-reduce")
            began = time.perf_counter()
            all_reduce()
            if runtime.on_gpu:
                tf.test.experimental.sync_devices()
            times.append(time.perf_counter() - began)
    return max(world.all_gather(statistics.median(times)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("source", nargs="+")
    parser.add_argument("--run-dir", type=RunFolder.at, required=True)
    options = parser.parse_args()
    settings, started = load(options.source[0], options.source[1:]).config, Started.read()
    work = partial(examine, settings, options.run_dir)
    guard = Guard(options.run_dir, started, settings.watchdog)
    sys.exit(guard.run(lambda pulse: run_rank(pulse, started, settings, work)))
