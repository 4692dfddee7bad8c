"""`mpirun ... python -m benchmarks.peers.tensorflow_loops KIND NET` trains without end."""

import json
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.eager.context import context

from benchmarks import nets
from benchmarks.peers import GLOBAL_BATCH, RANKS, RATE
from benchmarks.turns import step_counter
from ringleader.trainer.process.runtime import keep_freed_memory
from ringleader.trainer.step.compile_plan import repays_fusing
from ringleader.trainer.tasks.fashion_mnist import load

RANK = int(os.environ.get("OMPI_COMM_WORLD_RANK", 0))

Step = Callable[[], Any]


def horovod(net: str) -> Step:
    """As its documentation describes, with default settings."""
    hvd, task, optimizer = _on_horovod(net)
    return _compiled(lambda x: optimizer.apply([hvd.allreduce(g) for g in _gradients(task, x)]))


def tuned_horovod(net: str) -> Step:
    """One message, a yielding MPI, and Ringleader's idle sleep, allocator and use of XLA."""
    os.environ |= {"OMPI_MCA_mpi_yield_when_idle": "1"}
    os.environ |= {"HOROVOD_IDLE_TIME": "100", "HOROVOD_CYCLE_TIME": "0.1"}
    _tune()
    hvd, task, optimizer = _on_horovod(net)
    update, share = _update(task, optimizer), 1 / RANKS
    return _compiled(
        lambda x: update(hvd.grouped_allreduce(_gradients(task, x, share), op=hvd.Sum))
    )


def alone(net: str) -> Step:
    """No communication. As the limit, it gets Ringleader's settings and compiled update too."""
    _tune()
    task, optimizer = _build(net)
    update = _update(task, optimizer)
    return _compiled(lambda batch: update(_gradients(task, batch)))


def barrier(net: str) -> Step:
    """No gradient travels, but neither goes on without the other: the cost of uneven cores."""
    from mpi4py import MPI

    step = alone(net)
    return lambda: (step(), MPI.COMM_WORLD.Barrier())


def mirrored(net: str) -> Step:
    (cpu,) = tf.config.list_physical_devices("CPU")
    logical = [tf.config.LogicalDeviceConfiguration()] * RANKS
    tf.config.set_logical_device_configuration(cpu, logical)
    return _distributed(tf.distribute.MirroredStrategy([f"CPU:{n}" for n in range(RANKS)]), net)


def multi_worker(net: str) -> Step:
    workers = [f"127.0.0.1:{port}" for port in os.environ["PORTS"].split()]
    cluster = {"cluster": {"worker": workers}, "task": {"type": "worker", "index": RANK}}
    os.environ["TF_CONFIG"] = json.dumps(cluster)
    # The workers would take each other for dead between two turns.
    configure = context().configure_coordination_service
    context().configure_coordination_service = partial(configure, heartbeat_timeout_in_ms=10**7)
    return _distributed(tf.distribute.MultiWorkerMirroredStrategy(), net)


def _distributed(strategy: Any, net: str) -> Step:
    with strategy.scope():
        task, optimizer = _build(net)
    batch = strategy.experimental_distribute_values_from_function(
        lambda own: _batch(RANK + own.replica_id_in_sync_group)
    )

    def replica(batch: Any) -> None:
        optimizer.apply(_gradients(task, batch, 1 / RANKS))

    step = tf.function(lambda batch: strategy.run(replica, (batch,)))
    return lambda: step(batch)


def _update(task: Any, optimizer: keras.Optimizer) -> Callable[[Any], Any]:
    return tf.function(optimizer.apply, jit_compile=repays_fusing(task.model.trainable_variables))


def _tune() -> None:
    keep_freed_memory()
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)


def _on_horovod(net: str) -> tuple[Any, Any, keras.Optimizer]:
    import horovod.tensorflow as hvd

    hvd.init()
    task, optimizer = _build(net)
    for variable in task.model.trainable_variables:
        variable.assign(hvd.broadcast(variable.value, 0))
    return hvd, task, optimizer


def _build(net: str) -> tuple[Any, keras.Optimizer]:
    task = getattr(nets, net)()
    task.build()
    optimizer = keras.optimizers.Adam(RATE)
    optimizer.build(task.model.trainable_variables)
    return task, optimizer


def _batch(number: int) -> dict[str, tf.Tensor]:
    images, labels = load(False, None)
    rows = slice(number * GLOBAL_BATCH // RANKS, (number + 1) * GLOBAL_BATCH // RANKS)
    return {"image": tf.constant(images[rows]), "label": tf.constant(labels[rows])}


def _compiled(train: Callable[[Any], Any]) -> Step:
    """The batch is an argument, or the first layers would be folded into a constant."""

    @tf.function
    def step(batch: Any) -> None:
        train(batch)

    batch = _batch(RANK)
    return lambda: step(batch)


def _gradients(task: Any, batch: Any, weight: float = 1.0) -> list[tf.Tensor]:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(task.loss(batch, True).loss) * weight
    return tape.gradient(loss, task.model.trainable_variables)


def main(kind: str, net: str, only_one_step: str = "") -> None:
    kinds = (horovod, tuned_horovod, alone, barrier, mirrored, multi_worker)
    step = {each.__name__: each for each in kinds}[kind](net)
    if only_one_step:
        step()
        return print("\nstep 1 is done")
    count = step_counter()
    while True:
        step()
        count()


if __name__ == "__main__":
    main(*sys.argv[1:])
