"""Collectives on tensors. The only importer of Horovod.

Only its raw operations are used: on Keras 3 its own wrappers raise, or silently stop averaging.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakKeyDictionary

import tensorflow as tf

from ringleader.cluster.tuning import algorithm_in_use
from ringleader.configs.errors import UsageError
from ringleader.trainer.distributed.world import World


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
        with world.heartbeat.waiting_for_others():
            hvd.init()
        world.expect(world.rank, world.size, hvd.rank(), hvd.size(), "Horovod")
        world.on_leaving.append(hvd.shutdown)
        self.world = world
        self.version: str = horovod.__version__
        self.has_nccl = bool(hvd.nccl_built())
        self.for_gpus = built_with()["gpus"]
        self._hvd = hvd
        # Horovod pairs operations by name. Every rank traces the same code in the same order.
        self._numbers: Iterator[object] = itertools.count()
        self._labels: WeakKeyDictionary[tf.Graph, Counter[str]] = WeakKeyDictionary()

    @contextmanager
    def named(self, label: str) -> Iterator[None]:
        """Name the block's operations alike in every trace, for code that one rank may retrace."""
        uses: Counter[str] = Counter()
        if not tf.executing_eagerly():
            graph = tf.compat.v1.get_default_graph()
            while getattr(graph, "is_control_flow_graph", False):
                graph = graph.outer_graph
            uses = self._labels.setdefault(graph, uses)
        uses[label] += 1
        outer, prefix = self._numbers, f"{label}_{uses[label]}"
        self._numbers = (f"{prefix}_{number}" for number in itertools.count())
        try:
            yield
        finally:
            self._numbers = outer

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


class NoCollectives(Collectives):
    """For a plain process, which needs no Horovod."""

    def __init__(self, world: World) -> None:
        self.world, self.version, self.has_nccl = world, "", False
        self._numbers, self._labels = itertools.count(), WeakKeyDictionary()

    def sum_group(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return list(tensors)

    def concatenate(self, tensor: tf.Tensor) -> tf.Tensor:
        return tensor

    broadcast = concatenate
