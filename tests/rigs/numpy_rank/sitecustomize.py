"""With this folder on PYTHONPATH, ranks train with smooth.py, and every task checks out."""

import os
import sys
from pathlib import Path


def _train(request, loaded, folder, world):
    sys.path.append(str(Path(__file__).parents[3]))
    # NumPy starts threads, which have to wait until the guard has forked the rank.
    from ringleader.trainer.actions.pausing import pausing
    from ringleader.trainer.training import run_training
    from tests.rigs.numpy_rank.smooth import build

    pausable = pausing(build, request.pause_after)
    return run_training(loaded, folder, world, pausable, request.amend_at)


if "ringleader.trainer" in sys.orig_argv:
    # First, since Python only prints an error in this file, and would go on with the real thing.
    sys.modules["tensorflow"] = None
    # Or the rank would start again, and import twice.
    os.environ.setdefault("PYTHONHASHSEED", "0")
    os.environ.setdefault("GLIBC_TUNABLES", "")

    from ringleader.cluster.answers import CheckAnswer
    from ringleader.cluster.requests import Kind
    from ringleader.trainer import entry

    entry.load_tensorflow = lambda: None
    entry.WORK[Kind.TRAIN] = _train
    entry.WORK[Kind.CHECK] = lambda question: CheckAnswer()
    entry.WORK[Kind.PARAMS] = lambda question: CheckAnswer()
