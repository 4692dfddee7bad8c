"""Two nodes of the test cluster, on a link that needs as long for the gradients as the backward
pass does. It needs the rights to make network namespaces."""

import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.comparison import alternate, medians, verdict
from benchmarks.launching import ON_CPU, attempt, mpirun, output, settings
from tests.rigs import slurm_cluster

NET, STEPS, BATCH = "Wide", 8, 12288


def main(rounds: int) -> None:
    if reason := slurm_cluster.unavailable():
        print(f"Overlap: not measured ({reason})")
        return
    probe = output([*mpirun(), sys.executable, "-m", "benchmarks.overlap"])
    backward, size = map(float, probe.split()[-2:])
    # Both nodes see all cores, and would each use them all.
    pinned = "--mpi-args=--bind-to none sh -c 'exec taskset -c $OMPI_COMM_WORLD_RANK \"$@\"' sh"
    arguments = [*settings(NET, STEPS), f"train.batch_size={BATCH}", "-H", "node1:1,node2:1"]
    with tempfile.TemporaryDirectory() as tmp, slurm_cluster.Cluster(Path(tmp, "rig")) as cluster:

        def run(overlap: str) -> dict[str, Any]:
            own = [*arguments, pinned, f"allreduce.overlap={overlap}"]
            return attempt(own, ON_CPU | cluster.env, cluster.prefix)

        def limit(megabits: float) -> float:
            for node in cluster.nodes:
                cluster.limit_bandwidth(node, f"{megabits:.0f}mbit")
            return megabits

        # Each rank sends all of it once, but MPI over TCP does not fill the link.
        nominal = limit(size * 8 / backward / 1e6)
        megabits = limit(nominal * _exchange(run("false")) / backward)
        contenders = {"overlap": partial(run, "auto"), "no overlap": partial(run, "false")}
        results = alternate(contenders, rounds)
    exchange = statistics.median(map(_exchange, results["no overlap"]))
    print(f"Overlap: 2 nodes, {STEPS} steps of {BATCH} examples, {rounds} rounds")
    print(
        f"  {size / 1e6:.1f} MB of gradients take {exchange * 1e3:.0f} ms at {megabits:.0f} Mbit/s"
    )
    print(f"  the backward pass takes {backward * 1e3:.0f} ms")
    speeds = {name: [x["examples_per_second"] for x in runs] for name, runs in results.items()}
    own, peer = medians(speeds, "examples/s")
    verdict(own / peer, "the throughput without overlap", 1.25)


def _exchange(record: dict[str, Any]) -> float:
    return float(record["seconds"]["exchange"]) / (STEPS - 1)


def _backward_pass() -> None:
    """Print its seconds on one core, and the gradients' bytes."""
    import tensorflow as tf

    from benchmarks import nets
    from ringleader.trainer.process.runtime import keep_freed_memory

    keep_freed_memory()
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
        for _ in range(5):
            function(batch)
        seconds.append((time.monotonic() - began) / 5)
    print(seconds[1] - seconds[0], task.model.count_params() * 4)


if __name__ == "__main__":
    _backward_pass()
