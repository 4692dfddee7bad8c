"""Starting Ringleader and its peers as their users would, on loopback only."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

LAUNCHER = (sys.executable, "-m", "ringleader.launcher")
# Everyone gets the same kernels.
ON_CPU = {"CUDA_VISIBLE_DEVICES": "", "TF_ENABLE_ONEDNN_OPTS": "1"}


def output(command: Sequence[str], variables: Mapping[str, str] = ON_CPU) -> str:
    done = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def mpirun(ranks: int = 2) -> list[str]:
    as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
    loopback = ["--mca", "oob_tcp_if_include", "lo", "--mca", "btl_tcp_if_include", "lo"]
    return ["mpirun", "-np", str(ranks), *as_root, *loopback]


def settings(net: str, steps: int) -> list[str]:
    """Logging, the watchdog and the stop vote stay on. Scoring is never on the clock."""
    task = f"task={Path(__file__).with_name('nets.py')}:{net}"
    rates = ["train.optimizer.lr=1e-3", "train.schedule.name=constant"]
    unscored = ["validate.every=null", "test.splits=[]"]
    return ["quickstart", task, f"train.length={steps}", *rates, *unscored]


def attempt(
    arguments: Sequence[str], variables: Mapping[str, str] = ON_CPU, prefix: Sequence[str] = ()
) -> dict[str, Any]:
    """What run.json says of a run's one attempt."""
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as run:
        output([*prefix, *LAUNCHER, "run", *arguments, "--run-dir", run], variables)
        return dict(json.loads(Path(run, "run.json").read_text())["attempts"][0])


def ringleader(arguments: Sequence[str], variables: Mapping[str, str] = ON_CPU) -> float:
    return float(attempt(arguments, variables)["examples_per_second"])
