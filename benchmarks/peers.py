"""The peers: `mpirun ... python -m benchmarks.peers KIND NET:STEPS ...` prints examples a second.

Each is the loop that its own documentation describes, with default settings, and leaves out its
first step as Ringleader does.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from benchmarks import nets
from ringleader.trainer.tasks.fashion_mnist import load

GLOBAL_BATCH = 128
RANK = int(os.environ.get("OMPI_COMM_WORLD_RANK", 0))

Loop = tuple[Callable[[Any], Any], Iterator[Any]]


def horovod(net: str) -> Loop:
    import horovod.tensorflow as hvd

    hvd.init()
    task, optimizer = _build(net)
    for variable in task.model.weights:
        variable.assign(hvd.broadcast(variable.value, 0))

    def step(batch: Any) -> None:
        optimizer.apply([hvd.allreduce(gradient) for gradient in _gradients(task, batch)])

    return tf.function(step), iter(_dataset(RANK))


def alone(net: str) -> Loop:
    """No communication. As the limit, it gets Ringleader's allocator and fused update too."""
    from ringleader.trainer.process.runtime import keep_freed_memory
    from ringleader.trainer.step.compile_plan import FUSED_UPDATE_WEIGHTS

    keep_freed_memory()
    task, optimizer = _build(net)
    fused = task.model.count_params() >= FUSED_UPDATE_WEIGHTS
    update = tf.function(optimizer.apply, jit_compile=fused)
    return tf.function(lambda batch: update(_gradients(task, batch))), iter(_dataset(RANK))


def in_step(net: str) -> Loop:
    """No gradient travels, but neither goes on without the other: the cost of uneven cores."""
    from mpi4py import MPI

    step, batches = alone(net)
    return lambda batch: (step(batch), MPI.COMM_WORLD.Barrier()), batches


def distributed(net: str) -> Loop:
    strategy = tf.distribute.get_strategy()
    task, optimizer = _build(net)
    batches = strategy.distribute_datasets_from_function(lambda c: _dataset(c.input_pipeline_id))

    def replica(batch: Any) -> None:
        optimizer.apply(_gradients(task, batch, 1 / strategy.num_replicas_in_sync))

    return tf.function(lambda batch: strategy.run(replica, (batch,))), iter(batches)


def _strategy(kind: str) -> Any:
    if kind == "mirrored":
        (cpu,) = tf.config.list_physical_devices("CPU")
        logical = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, logical)
        return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    workers = [f"127.0.0.1:{port}" for port in os.environ["PORTS"].split()]
    cluster = {"cluster": {"worker": workers}, "task": {"type": "worker", "index": RANK}}
    os.environ["TF_CONFIG"] = json.dumps(cluster)
    return tf.distribute.MultiWorkerMirroredStrategy()


def _build(net: str) -> tuple[Any, keras.Optimizer]:
    task = getattr(nets, net)()
    task.build()
    optimizer = keras.optimizers.Adam(1e-3)
    optimizer.build(task.model.trainable_variables)
    return task, optimizer


def _dataset(shard: int) -> tf.data.Dataset:
    images, labels = load(False, None)
    dataset = tf.data.Dataset.from_tensor_slices({"image": images, "label": labels})
    dataset = dataset.shard(2, shard).repeat().shuffle(10_000)
    return dataset.batch(GLOBAL_BATCH // 2, drop_remainder=True).prefetch(2)


def _gradients(task: Any, batch: Any, weight: float = 1.0) -> list[tf.Tensor]:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(task.loss(batch, True).loss) * weight
    return tape.gradient(loss, task.model.trainable_variables)


def _throughput(loop: Loop, steps: int, start_together: bool) -> float:
    step, batches = loop
    step(next(batches))
    if start_together:
        from mpi4py import MPI

        MPI.COMM_WORLD.Barrier()
    began = time.monotonic()
    for _ in range(steps - 1):
        step(next(batches))
    seconds = time.monotonic() - began
    if start_together:
        seconds = MPI.COMM_WORLD.allreduce(seconds) / 2
    return (steps - 1) * GLOBAL_BATCH / seconds


def main(kind: str, *work: str) -> None:
    plain = {"horovod": horovod, "alone": alone, "in-step": in_step}
    strategy = None if kind in plain else _strategy(kind)
    results = {}
    for net, steps in (item.split(":") for item in work):
        if strategy is None:
            loop = plain[kind](net)
        else:
            with strategy.scope():
                loop = distributed(net)
        results[net] = _throughput(loop, int(steps), kind == "alone")
    if RANK == 0:
        print(f"\n{json.dumps(results)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
