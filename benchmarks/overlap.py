"""Two nodes of the test cluster, on a link that needs as long for the gradients as the backward
pass does. It needs the rights to make network namespaces."""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.comparison import alternate, medians, verdict
from benchmarks.launching import ON_CPU, mpirun, output, ringleader, settings
from tests.rigs import slurm_cluster

NET, STEPS, BATCH = "Wide", 10, 12288


def main(rounds: int) -> None:
    if reason := slurm_cluster.unavailable():
        print(f"Overlap: not measured ({reason})")
        return
    probe = output([*mpirun(), sys.executable, "-m", "benchmarks.overlap"])
    seconds, size = map(float, probe.split()[-2:])
    rate = f"{round(size * 8 / seconds / 1e6)}mbit"  # with two ranks, each sends all of it once
    print(f"Overlap: {size / 1e6:.1f} MB of gradients, a backward pass of {seconds * 1e3:.0f} ms,")
    print(f"  2 nodes at {rate}/s, {STEPS} steps of {BATCH} examples, {rounds} rounds")
    arguments = [*settings(NET, STEPS), f"train.batch_size={BATCH}", "-H", "node1:1,node2:1"]
    with tempfile.TemporaryDirectory() as tmp, slurm_cluster.Cluster(Path(tmp, "rig")) as cluster:
        for node in cluster.nodes:
            cluster.limit_bandwidth(node, rate)
        # Both nodes see all cores, and would each use them all.
        pinned = "--mpi-args=--bind-to none sh -c 'exec taskset -c $OMPI_COMM_WORLD_RANK \"$@\"' sh"
        run = partial(ringleader, variables=ON_CPU | cluster.env, prefix=cluster.prefix)
        contenders = {
            "overlap": partial(run, [*arguments, pinned]),
            "allreduce.overlap=false": partial(run, [*arguments, pinned, "allreduce.overlap=no"]),
        }
        own, peer = medians(alternate(contenders, rounds), "examples/s")
    verdict(own / peer, "the throughput without overlap", 1.25)


def _backward_pass() -> None:
    """Print its seconds on one core, and the gradients' bytes."""
    import tensorflow as tf

    from benchmarks import nets

    task = getattr(nets, NET)()
    task.build()
    batch = {"image": tf.random.uniform([BATCH // 2, 28, 28, 1]), "label": tf.zeros(BATCH // 2)}

    def both(batch: dict[str, tf.Tensor]) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            loss = task.loss(batch, True).loss
        return tape.gradient(loss, task.model.trainable_variables)

    seconds = []
    for function in (tf.function(lambda batch: task.loss(batch, True).loss), tf.function(both)):
        function(batch)
        began = time.monotonic()
        for _ in range(10):
            function(batch)
        seconds.append((time.monotonic() - began) / 10)
    print(seconds[1] - seconds[0], task.model.count_params() * 4)


if __name__ == "__main__":
    _backward_pass()
