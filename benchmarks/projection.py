"""The scaling model against measurements that it has not seen, on four nodes with slow links."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.comparison import verdict
from ringleader.cluster.answers import Measurement
from ringleader.launcher.commands.scale.projection import fit
from ringleader.launcher.commands.scale.sizes import Size
from tests.rigs import slurm_cluster
from tests.rigs.slurm_jobs import Login

# The task sleeps in place of computing, so that four ranks on two cores do not slow each other.
TASK = {"task": "tasks.py:Noisy", "train": {"batch_size": 2}}
VARIABLES = {"PACE": "0.15", "WIDTH": "60000", "CUDA_VISIBLE_DEVICES": ""}
PAYLOAD = 1448 / 1514  # of an Ethernet frame


def study(login: Login, ranks: str, megabits: int) -> tuple[list[Size], float]:
    """Its sizes, and the largest one's milliseconds a step."""
    for node in login.cluster.nodes:
        login.cluster.limit_bandwidth(node, f"{megabits}mbit")
    out = login.home / f"at-{megabits}"
    options = ["--repeats=1", "--steps=15", "--warmup=3", "--submit", "--wait", f"--out={out}"]
    login.ringleader("scale", "config.yaml", f"--ranks={ranks}", *options, env=VARIABLES).expect(0)
    sizes = [Size([Measurement.read(path)]) for path in sorted(out.glob("jobs/*/measurement.json"))]
    return sizes, json.loads((out / "scaling.json").read_text())["points"][-1]["step_ms"]


def main(rounds: int) -> None:
    if reason := slurm_cluster.unavailable():
        print(f"Projection: not measured ({reason})")
        return
    with (
        tempfile.TemporaryDirectory() as tmp,
        slurm_cluster.Cluster(Path(tmp, "rig"), 4) as cluster,
    ):
        login = Login(cluster, Path(tmp, "home"), **TASK)
        sizes, fast = study(login, "1,2,3,4", 200)
        _, slow = study(login, "4", 50)
    model = fit(sizes[:3])
    slower = replace(model, per_byte=8 / 50e6 / PAYLOAD)
    print("Projection: fitted to 1, 2 and 3 nodes at 200 Mbit/s, as Slurm jobs")
    for megabits, guess, measured in ((200, model, fast), (50, slower, slow)):
        predicted = guess.step(4, 8) * 1e3
        print(
            f"  4 nodes at {megabits} Mbit/s: {predicted:.0f} ms predicted, {measured:.0f} measured"
        )
        verdict(abs(predicted / measured - 1), "the measured step as the error", 0.2, at_most=True)
