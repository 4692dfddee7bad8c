"""From the command to the end of the first step, on 2 ranks, beside a bare Horovod script."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

from benchmarks.comparison import alternate, medians, verdict
from benchmarks.launching import LAUNCHER, ON_CPU, mpirun, settings


def until(command: Sequence[str], sign: str) -> float:
    """Milliseconds until the command prints a line that starts with `sign`."""
    began, seen = time.monotonic(), None
    variables = os.environ | ON_CPU | {"PYTHONUNBUFFERED": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=variables, text=True, **pipes) as process:
        for line in process.stdout:
            seen = seen or (time.monotonic() if line.startswith(sign) else None)
    if process.returncode or not seen:
        raise SystemExit(f"{' '.join(command)} failed")
    return (seen - began) * 1000


def ringleader() -> float:
    with tempfile.TemporaryDirectory() as run:
        return until([*LAUNCHER, "run", *settings("Cnn", 1), "-n2", "--run-dir", run], "step 1 ")


def bare() -> float:
    script = ["-m", "benchmarks.peers.tensorflow_loops", "horovod", "Cnn", "once"]
    return until([*mpirun(), sys.executable, *script], "step 1 ")


def main(rounds: int) -> None:
    print(f"From launch to the first step: the quickstart on 2 ranks, {rounds} rounds")
    own, peer = medians(alternate({"Ringleader": ringleader, "a bare script": bare}, rounds), "ms")
    verdict(own / peer, "the bare script's time", 1.3, at_most=True)
