"""From the command to the end of the first step with many variables, beside plain Keras.

Every contender needs minutes for 5,000, so that size is run on request:
`python -m benchmarks.first_step 500 5000`.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.comparison import verdict
from benchmarks.launching import LAUNCHER, ON_CPU

SIZES = (250, 1000)
_PEER = "plain Keras, one process"


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # of the busiest process, which other work on the machine changes little
    megabytes: float


def first_step(command: Sequence[str]) -> Cost:
    began, cost, printed = time.monotonic(), None, ""
    variables = os.environ | ON_CPU | {"PYTHONUNBUFFERED": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with psutil.Popen(command, env=variables, text=True, **pipes) as process:
        for line in process.stdout:
            printed += line
            if line.startswith("step 1 ") and not cost:
                cost = Cost(time.monotonic() - began, *_busiest(process))
    if process.returncode or not cost:
        raise SystemExit(f"{' '.join(command)} failed:\n{printed}")
    return cost


def _busiest(parent: psutil.Process) -> tuple[float, float]:
    used = []
    for process in (parent, *parent.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            used.append((sum(process.cpu_times()[:2]), process.memory_info().rss / 1e6))
    return max(used)


def contenders(count: int, folder: Path) -> dict[str, list[str]]:
    script = [sys.executable, "-m", "benchmarks.many_variables", str(count)]
    config, run = folder / "task.yaml", [*LAUNCHER, "run", "-n2", "--run-dir"]
    config.write_text(
        f"task: {Path(__file__).with_name('many_variables.py')}:ManyVariables\n"
        f"params: {{count: {count}}}\n"
        "train: {batch_size: 8, length: 1, optimizer: {name: adam}}\n"
    )
    return {
        _PEER: script,
        "a task on 2 ranks": [*run, str(folder / "task"), str(config)],
        "fit on 2 ranks": [*run, str(folder / "fit"), "--", *script, "distribute"],
    }


def main(rounds: int, sizes: Sequence[int] = SIZES) -> None:
    """Each runs once, whatever the `rounds`, since each takes so long."""
    costs: dict[str, list[Cost]] = {}
    for count in sizes:
        print(f"From launch to the first step: {count:,} variables and Adam")
        with tempfile.TemporaryDirectory() as folder:
            for name, command in contenders(count, Path(folder)).items():
                costs.setdefault(name, []).append(cost := first_step(command))
                seconds, cpu, memory = cost
                print(f"  {name:<34}{seconds:>8.1f} s, {cpu:.1f} s of CPU, {memory:,.0f} MB")
                if name != _PEER:
                    verdict(seconds / costs[_PEER][-1].seconds, "plain Keras's", 1.5, at_most=True)
    for name, (first, *_, last) in costs.items() if sizes[1:] else ():
        print(f"{sizes[-1]:,} against {sizes[0]:,} variables: {name}")
        verdict(last.seconds / first.seconds, "the time", sizes[-1] / sizes[0], at_most=True)


if __name__ == "__main__":
    main(1, [int(size) for size in sys.argv[1:]] or SIZES)
