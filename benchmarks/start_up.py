"""From the command to the end of the first step, on 2 ranks, beside a bare Horovod script."""

import sys
import tempfile

from benchmarks.comparison import alternate, medians, verdict
from benchmarks.first_step import first_step
from benchmarks.launching import LAUNCHER, mpirun, settings


def ringleader() -> float:
    with tempfile.TemporaryDirectory() as run:
        command = [*LAUNCHER, "run", *settings("Cnn", 1), "-n2", "--run-dir", run]
        return first_step(command).seconds * 1000


def bare() -> float:
    script = ["-m", "benchmarks.peers.tensorflow_loops", "horovod", "Cnn", "once"]
    return first_step([*mpirun(), sys.executable, *script]).seconds * 1000


def main(rounds: int) -> None:
    print(f"From launch to the first step: the quickstart on 2 ranks, {rounds} rounds")
    own, peer = medians(alternate({"Ringleader": ringleader, "a bare script": bare}, rounds), "ms")
    verdict(own / peer, "the bare script's time", 1.3, at_most=True)
