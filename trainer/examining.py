"""One rank of `ringleader doctor`: start as training does, say what it found, time all-reduces."""

import os
import sys

from ringleader.cluster.answers import Examination, RankView
from ringleader.cluster.guard.failures import RunFailure
from ringleader.cluster.requests import ExamineRequest
from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.loader import Loaded
from ringleader.trainer.distributed.world import World
from ringleader.trainer.process.runtime import Runtime, start_runtime

_SIZES = (4, 16 << 20)  # bytes: one shows the latency, the other the bandwidth


def examine(request: ExamineRequest, loaded: Loaded, folder: RunFolder, world: World) -> None:
    world.heartbeat.at_work = True  # starting is what is examined, so its faults are no refusals
    runtime = start_runtime(world, loaded.config.train)
    views = world.gather(_view(runtime))
    found = Examination.model_validate(
        {"ranks": views} | runtime.collectives.describe(runtime.on_gpu)
    )
    alike = len(set(world.all_gather(runtime.on_gpu))) == 1  # otherwise an all-reduce would hang
    for size in (None, *_SIZES) if alike else (None,):
        if size:
            found.seconds[size] = _time(runtime, size)
        if world.rank == 0:  # each time, so that a failure leaves what was learnt before it
            found.write(folder.examination)


def _time(runtime: Runtime, size: int) -> float:
    from ringleader.trainer.distributed.probe import time_all_reduce

    try:
        return time_all_reduce(runtime.collectives, runtime.on_gpu, size)
    except RunFailure as error:  # a wrong sum, with which replicas would drift apart
        raise RunFailure("drift", str(error)) from None


def _view(runtime: Runtime) -> RankView:
    import tensorflow as tf

    from ringleader.trainer.process import kernels

    runtime.world.heartbeat.beat("trying a convolution and a compile", patient=True)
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
