"""NumPy ranks that name a GPU as `start_runtime` does, and a shorter wait for the idle warning."""

import os
import runpy
import sys
from pathlib import Path

from ringleader.cluster.supervision import gpu_use

gpu_use.TRAINING_SECONDS = 1.0

if "ringleader.trainer" in sys.orig_argv:
    runpy.run_path(str(Path(__file__).parents[2] / "numpy_rank/sitecustomize.py"))

    from ringleader.cluster.guard.gpu import monitor
    from ringleader.cluster.requests import Kind
    from ringleader.trainer import entry

    def _train(request, loaded, folder, world, train=entry.WORK[Kind.TRAIN]):
        world.heartbeat.gpu.taken = os.environ["NULL_NVML_TAKEN"][world.rank :][:1].encode() * 32
        return train(request, loaded, folder, world)

    entry.WORK[Kind.TRAIN] = _train
    monitor.SAVE_SECONDS = monitor.LOOK_SECONDS = monitor.SEARCH_SECONDS = 0.5
    monitor.LAST_SAVE_SECONDS = float(os.environ.get("LAST_SAVE_SECONDS", 60))
