"""The quickstart on 2 ranks, beside a plain Horovod loop with the same kernels."""

import json
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.comparison import alternate, output

STEPS = 500
TARGET = 1.4


def ringleader() -> float:
    launcher = [sys.executable, "-m", "ringleader.launcher"]
    with tempfile.TemporaryDirectory() as run:
        output([*launcher, "run", "quickstart", f"train.length={STEPS}", "-n2", "--run-dir", run])
        return float(
            json.loads(output([*launcher, "status", run, "--json"]))["examples_per_second"]
        )


def plain_horovod() -> float:
    as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
    loopback = ["--mca", "oob_tcp_if_include", "lo", "--mca", "btl_tcp_if_include", "lo"]
    script = str(Path(__file__).with_name("plain_horovod.py"))
    command = ["mpirun", "-np", "2", *as_root, *loopback, sys.executable, script, str(STEPS)]
    return float(output(command, TF_ENABLE_ONEDNN_OPTS="1").split()[-1])


def main(rounds: int) -> None:
    print(f"Quickstart, 2 ranks, {STEPS} steps of 128 examples, {rounds} rounds")
    contenders = {"Ringleader": ringleader, "plain Horovod, default settings": plain_horovod}
    ours, peer = alternate(contenders, rounds, "examples/s")
    print(f"  {ours / peer:.2f} times the peer's throughput; the target is at least {TARGET}")
