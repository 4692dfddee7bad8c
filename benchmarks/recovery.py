"""Throughput while a random rank is killed every minute, beside the unbroken run.

All runs stay alive and take short turns, so that the machine's drift falls on each alike. A run's
clock counts only its own turns, and a turn never ends during a recovery.
"""

import json
import os
import random
import signal
import sys
import time
from contextlib import suppress

from benchmarks.comparison import verdict
from benchmarks.launching import mpirun, output, settings
from benchmarks.turns import Contender, Run, started

PERIOD, TURN = 60.0, 2.0
# No run saves by the clock, and `auto` would not be due within a minute either.
CONTENDERS = {
    "unbroken": [],
    "with rescue": [],
    "without rescue": ["checkpoint.rescue=false"],
    "without, saving every 1,000 steps": ["checkpoint.every=1000", "checkpoint.rescue=false"],
}


class Struck:
    """A run whose ranks may be killed."""

    def __init__(self, contender: Contender) -> None:
        self._contender, self._folder = contender, contender.folder / "run"
        self.recoveries: list[float] = []

    def step(self) -> int:
        """The last that is logged."""
        with suppress(OSError, ValueError, IndexError):
            text = (self._folder / "metrics" / "train.csv").read_text()
            return int(text.split("\n")[-2].partition(",")[0])
        return 0

    def attempts(self) -> list[dict[str, int]]:
        return list(json.loads((self._folder / "run.json").read_text())["attempts"])

    def train(self, until: float) -> None:
        if (left := until - self._contender.seconds) > 0:
            with self._contender.turn():
                time.sleep(left)

    def kill(self, rank: int) -> None:
        """And recover."""
        with self._contender.turn():
            attempts, began = self.attempts(), time.monotonic()
            record = self._folder / f"logs/launches/{attempts[-1]['launch']}/rank-{rank}.json"
            os.kill(json.loads(record.read_text())["pid"], signal.SIGKILL)
            self._contender.wait_for(lambda: len(self.attempts()) > len(attempts))
            # By now the rows after the attempt's first step are gone, or are about to go.
            first = self.attempts()[-1]["first_step"]
            time.sleep(0.2)
            self._contender.wait_for(lambda: self.step() > first)
            self.recoveries.append(time.monotonic() - began)


def main(rounds: int) -> None:
    print(f"A random rank killed every {PERIOD:.0f} s: a CNN on 2 ranks, {rounds} periods")
    ranks = random.Random(0).sample([0, 1] * rounds, rounds + 1)
    common = [*settings("Normed", 10**8), "log.every=5", "log.pictures=null"]
    common += ["resources.max_restarts=100"]
    with started({name: Run([*common, *own, "-n2"]) for name, own in CONTENDERS.items()}) as alive:
        runs = {name: Struck(contender) for name, contender in alive.items()}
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
