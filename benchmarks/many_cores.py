"""Weak scaling of the quickstart from 1 to 8 ranks, with 2 cores for each."""

import json
import os
import tempfile
from pathlib import Path

from benchmarks.comparison import verdict
from benchmarks.launching import LAUNCHER, output


def main(rounds: int) -> None:
    if len(os.sched_getaffinity(0)) < 16:
        print("Weak scaling to 8 ranks: not measured (it needs 16 cores)")
        return
    with tempfile.TemporaryDirectory() as out:
        options = ["--ranks=1,8", "--steps=300", f"--repeats={rounds}", "--out", out]
        print(output([*LAUNCHER, "scale", "quickstart", "train.batch_size=64", *options]))
        largest = json.loads(Path(out, "scaling.json").read_text())["points"][-1]
    verdict(largest["efficiency"], "the throughput of 8 single ranks", 0.9)
