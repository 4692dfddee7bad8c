"""The test of an installed Horovod: two real ranks add up a tensor."""

import os
from dataclasses import dataclass
from pathlib import Path

from ringleader.launcher.setup import commands
from ringleader.launcher.starters import line, mpi

_MPI_ALONE = """
from mpi4py import MPI
ranks = MPI.COMM_WORLD.allreduce(1)
if ranks != 2:
    raise RuntimeError(f"mpi4py sees {ranks} of 2 ranks: it uses another MPI than mpirun's")
"""
# mpi4py comes first, as in the trainer: the two must share one MPI library.
_ALL_REDUCE = """
from mpi4py import MPI
import tensorflow as tf
import horovod.tensorflow as hvd

hvd.init()
if hvd.size() != 2:
    raise RuntimeError(f"Horovod sees {hvd.size()} of 2 ranks: it was built for another MPI")
total = hvd.allreduce(tf.fill([1000], hvd.rank() + 1.0), op=hvd.Sum).numpy()
if (total != 3).any():
    raise RuntimeError(f"the all-reduce of 1 and 2 gave {total[0]}")
print(f"nccl_built={bool(hvd.nccl_built())}", flush=True)
hvd.shutdown()
"""
# A first import of TensorFlow from a busy shared file system can take minutes.
_TIMEOUT = 600


@dataclass(frozen=True)
class Proof:
    failure: commands.SetupError | None = None
    nccl: bool = False


def _on_two_ranks(purpose: str, script: str, log: Path) -> str:
    command = [*line.on_this_host(mpi.find_mpirun(), 2).words(), *commands.PYTHON, "-c", script]
    # Set-up may run on a login node or beside a job, so it keeps off the GPUs.
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "2"}
    return commands.run(purpose, command, log, env=env, timeout=_TIMEOUT)


def prove(log: Path) -> Proof:
    """Raises SetupError if MPI fails without Horovod too, since no rebuild would mend that."""
    try:
        output = _on_two_ranks("The 2-rank all-reduce", _ALL_REDUCE, log)
    except commands.SetupError as failure:
        _on_two_ranks("Starting 2 MPI ranks, even without Horovod,", _MPI_ALONE, log)
        return Proof(failure)
    return Proof(nccl="nccl_built=True" in output)
