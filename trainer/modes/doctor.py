"""One rank of `ringleader doctor`: start as training does, say what it found, time all-reduces."""

import argparse
import os
import sys
from functools import partial

from ringleader.cluster.examination import Examination, RankView
from ringleader.cluster.guard.guard import Guard
from ringleader.cluster.placement import Started
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load
from ringleader.configs.schema import Config
from ringleader.trainer.comm.world import World
from ringleader.trainer.process.entry import run_rank
from ringleader.trainer.process.failures import RunFailure, summary
from ringleader.trainer.process.runtime import Runtime, start_runtime

_SIZES = (4, 16 << 20)  # bytes: one shows the latency, the other the bandwidth


def examine(config: Config, folder: RunFolder, world: World) -> Exit:
    runtime = _start(world, config)
    from ringleader.trainer.comm.probe import time_all_reduce

    views = world.gather(_view(runtime))
    found = Examination.model_validate(
        {"ranks": views} | runtime.collectives.describe(runtime.on_gpu)
    )
    alike = len(set(world.all_gather(runtime.on_gpu))) == 1  # otherwise an all-reduce would hang
    for size in (None, *_SIZES) if alike else (None,):
        if size:
            found.seconds[size] = time_all_reduce(runtime.collectives, runtime.on_gpu, size)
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

    from ringleader.trainer.process import kernels

    runtime.world.pulse.beat("trying a convolution and a compile", patient=True)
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
        faults=kernels.faults(),
        libraries=kernels.cuda_libraries(),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("source", nargs="+")
    parser.add_argument("--run-dir", type=RunFolder.at, required=True)
    options = parser.parse_args()
    settings, started = load(options.source[0], options.source[1:]).config, Started.read()
    work = partial(examine, settings, options.run_dir)
    guard = Guard(options.run_dir, started, settings.watchdog)
    sys.exit(guard.run(lambda pulse: run_rank(pulse, started, settings, work)))
