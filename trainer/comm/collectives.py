"""Collectives on tensors. The only importer of Horovod.

Only its raw operations are used: on Keras 3 its own wrappers raise, or silently stop averaging.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf

from ringleader.configs.errors import UsageError
from ringleader.trainer.comm.tuning import algorithm_in_use
from ringleader.trainer.comm.world import World


def built_with() -> dict[str, bool]:
    """Load Horovod without starting it."""
    import horovod.tensorflow as hvd

    return {"mpi": bool(hvd.mpi_built()), "gpus": bool(hvd.cuda_built() or hvd.rocm_built())}


class Collectives:
    def __init__(self, world: World) -> None:
        try:
            import horovod
            import horovod.tensorflow as hvd
        except Exception as error:
            raise UsageError(
                f"Horovod does not load: {str(error).strip().splitlines()[0]}\n"
                "Run `ringleader setup` once (on a cluster: on a login node, not in a job)."
            ) from error
        with world.pulse.waiting_for_others():
            hvd.init()
        world.expect(world.rank, world.size, hvd.rank(), hvd.size(), "Horovod")
        world.on_leaving.append(hvd.shutdown)
        self.world = world
        self.version: str = horovod.__version__
        self.has_nccl = bool(hvd.nccl_built())
        self.for_gpus = built_with()["gpus"]
        self._hvd = hvd
        # Horovod pairs operations by name. Every rank traces the same code in the same order.
        self._numbers = itertools.count()

    def describe(self, on_gpu: bool) -> dict[str, str]:
        library = "NCCL" if on_gpu and self.has_nccl else self.world.library
        return {"algorithm": algorithm_in_use(self.world.algorithm, library), "library": library}

    def sum_group(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Sum tensors of one type over the ranks, as one message that is fused with no other."""
        return list(
            self._hvd.grouped_allreduce(
                list(tensors), op=self._hvd.Sum, name=self._name("sum"), ignore_name_scope=True
            )
        )

    def concatenate(self, tensor: tf.Tensor) -> tf.Tensor:
        return self._hvd.allgather(tensor, name=self._name("gather"), ignore_name_scope=True)

    def broadcast(self, tensor: tf.Tensor) -> tf.Tensor:
        return self._hvd.broadcast(tensor, 0, name=self._name("copy"), ignore_name_scope=True)

    def start_timeline(self, path: Path) -> None:
        """Rank 0 only, and only if `expect_timeline` came before Horovod started."""
        self._hvd.start_timeline(str(path))

    def stop_timeline(self) -> None:
        self._hvd.stop_timeline()

    def _name(self, operation: str) -> str:
        return f"ringleader_{operation}_{next(self._numbers)}"
