"""Three nets on 2 ranks and 2 cores, beside stock Horovod, tf.distribute and no communication."""

import json
import socket
import sys
from functools import partial

from benchmarks.comparison import alternate, medians, verdict
from benchmarks.launching import ON_CPU, mpirun, output, ringleader, settings

STEPS = {"Cnn": 300, "Mlp": 100, "Deep": 100}


def ours() -> dict[str, float]:
    return {net: ringleader([*settings(net, steps), "-n2"]) for net, steps in STEPS.items()}


def peer(kind: str) -> dict[str, float]:
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = f"{a.getsockname()[1]} {b.getsockname()[1]}"
    start = [] if kind == "mirrored" else mpirun()
    work = [f"{net}:{steps}" for net, steps in STEPS.items()]
    command = [*start, sys.executable, "-m", "benchmarks.peers", kind, *work]
    return dict(json.loads(output(command, ON_CPU | {"PORTS": ports}).splitlines()[-1]))


def main(rounds: int) -> None:
    contenders = {
        # The closest races run next to each other, since the machine's speed drifts.
        "only a barrier": partial(peer, "in-step"),
        "no communication": partial(peer, "alone"),
        "Ringleader": ours,
        "Horovod, default settings": partial(peer, "horovod"),
        "MirroredStrategy": partial(peer, "mirrored"),
        "MultiWorkerMirroredStrategy": partial(peer, "multiworker"),
    }
    results = alternate(contenders, rounds)
    for net, steps in STEPS.items():
        print(f"{net}: 2 ranks, {steps} steps of 128 examples, {rounds} rounds")
        by_name = {name: [run[net] for run in runs] for name, runs in results.items()}
        _, alone, own, horovod, *strategies = medians(by_name, "examples/s")
        verdict(own / horovod, "Horovod's", 1.5)
        verdict(own / max(strategies), "the faster strategy's", 1.15)
        if net != "Mlp":
            verdict(own / alone, "that without communication", 0.92)
