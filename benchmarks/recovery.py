"""Throughput while a random rank is killed every minute, beside the unbroken run.

All runs stay alive and take short turns, so that the machine's drift falls on each alike. A run's
clock counts only its own turns, and a turn never ends during a recovery.
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from benchmarks.comparison import verdict
from benchmarks.launching import LAUNCHER, ON_CPU, mpirun, output, settings

PERIOD, TURN = 60.0, 2.0
# A turn that is not its own would count as training, so no run saves by the clock. `auto` would not
# be due within a minute either.
CONTENDERS = {
    "unbroken": ["checkpoint.every=null"],
    "with rescue": ["checkpoint.every=null"],
    "without rescue": ["checkpoint.every=null", "checkpoint.rescue=false"],
    "without, saving every 1,000 steps": ["checkpoint.every=1000", "checkpoint.rescue=false"],
}


class Contender:
    def __init__(self, folder: Path, overrides: list[str]) -> None:
        self.folder, self.seconds = folder, 0.0
        self.recoveries: list[float] = []
        more = ["log.every=5", "log.pictures=null", "resources.max_restarts=100", *overrides]
        command = [*LAUNCHER, "run", *settings("Normed", 10**8), *more, "-n2", "--run-dir", folder]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._launcher = psutil.Popen(command, env=os.environ | ON_CPU, **quiet)
        self._await_training(1)
        self._signal(signal.SIGSTOP)

    def step(self) -> int:
        """The last that is logged."""
        with suppress(OSError, ValueError, IndexError):
            text = (self.folder / "metrics" / "train.csv").read_text()
            return int(text.split("\n")[-2].partition(",")[0])
        return 0

    def attempts(self) -> list[dict[str, int]]:
        record = self.folder / "run.json"
        return list(json.loads(record.read_text())["attempts"]) if record.exists() else []

    def train(self, until: float) -> None:
        if until > self.seconds:
            self._turn(lambda: time.sleep(until - self.seconds))

    def kill(self, rank: int) -> None:
        """And recover."""

        def strike() -> None:
            attempts, began = self.attempts(), time.monotonic()
            record = (
                self.folder / "logs/launches" / str(attempts[-1]["launch"]) / f"rank-{rank}.json"
            )
            os.kill(json.loads(record.read_text())["pid"], signal.SIGKILL)
            self._await_training(len(attempts) + 1)
            self.recoveries.append(time.monotonic() - began)

        self._turn(strike)

    def end(self) -> None:
        self._signal(signal.SIGCONT)
        self._launcher.terminate()
        self._launcher.wait()

    def _turn(self, work: Callable[[], None]) -> None:
        self._signal(signal.SIGCONT)
        began = time.monotonic()
        work()
        self._signal(signal.SIGSTOP)
        self.seconds += time.monotonic() - began

    def _await_training(self, attempt: int) -> None:
        def wait_for(condition: Callable[[], bool]) -> None:
            while not condition():
                if self._launcher.poll() is not None:
                    raise SystemExit(f"the run ended with code {self._launcher.returncode}")
                time.sleep(0.1)

        wait_for(lambda: len(self.attempts()) >= attempt)
        # By now the rows after the attempt's first step are gone, or are about to go.
        first = self.attempts()[-1]["first_step"]
        time.sleep(0.2)
        wait_for(lambda: self.step() > first)

    def _signal(self, number: int) -> None:
        """A guard stops before its rank and goes on after it, so it never sees that one stopped."""
        family = [self._launcher, *self._launcher.children(recursive=True)]
        for process in family if number == signal.SIGSTOP else family[::-1]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)


def main(rounds: int) -> None:
    print(f"A random rank killed every {PERIOD:.0f} s: a CNN on 2 ranks, {rounds} periods")
    ranks = random.Random(0).sample([0, 1] * rounds, rounds + 1)
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder, ExitStack() as stack:
        runs = {}
        for number, (name, overrides) in enumerate(CONTENDERS.items()):
            runs[name] = Contender(Path(folder, str(number)).absolute(), overrides)
            stack.callback(runs[name].end)
        unbroken, *struck = runs.values()
        first = unbroken.step()
        # Each period runs from a kill to the next, and counts the steps that outlast that.
        for period, rank in enumerate(ranks):
            for run in struck:
                run.kill(rank)
            for turn in range(round(PERIOD / TURN) if period < rounds else 0):
                for run in runs.values():
                    run.train(period * PERIOD + (turn + 1) * TURN)
        done = {"unbroken": unbroken.step() - first}
        for name, run in list(runs.items())[1:]:
            done[name] = run.attempts()[-1]["first_step"] - run.attempts()[1]["first_step"]
    for name, steps in done.items():
        times = runs[name].recoveries
        back = f"  training again after {min(times):.1f} to {max(times):.1f} s" if times else ""
        share = steps / done["unbroken"]
        print(f"  {name:<36}{steps / rounds / PERIOD:>7.1f} steps/s {share:>5.0%}{back}")
    print(f"  the ranks killed were {', '.join(map(str, ranks))}")
    verdict(done["with rescue"] / done["unbroken"], "the unbroken run's throughput", 0.85)
    print(output([*mpirun(), sys.executable, "-m", "benchmarks.step_cost"]), end="")
