"""Keras's `fit` with `distribute`, beside the same model as a task, and beside plain `fit`."""

import sys
import tempfile

from benchmarks.launching import LAUNCHER, mpirun, settings
from benchmarks.peers import GLOBAL_BATCH, RANKS
from benchmarks.turns import Command, Run, race

OWN, TASK = "fit with distribute and RunCallback", "the same model as a task"


def contenders(net: str, folder: str) -> dict[str, Command]:
    def script(kind: str) -> list[str]:
        return [sys.executable, "-m", "benchmarks.peers.keras_fit", kind, net]

    def launched(kind: str) -> Command:
        where = ["--run-dir", f"{folder}/{net}-{kind}"]
        return Command([*LAUNCHER, "run", f"-n{RANKS}", *where, "--", *script(kind)])

    return {
        OWN: launched("run"),
        TASK: Run([*settings(net, 10**8), f"-n{RANKS}"]),
        "fit with distribute only": launched("distribute"),
        "plain fit, no communication": Command([*mpirun(RANKS), *script("alone")]),
    }


def main(_: int) -> None:
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        for net in ("Cnn", "Mlp"):
            print(f"{net}: {RANKS} ranks, a batch of {GLOBAL_BATCH}", flush=True)
            race(contenders(net, folder)).show(OWN, GLOBAL_BATCH, {TASK: 0.95})
