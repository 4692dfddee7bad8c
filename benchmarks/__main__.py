"""`python -m benchmarks [NAME ...]`. Run it with nothing else on the machine."""

import argparse
import subprocess
import sys
from collections.abc import Sequence

NAMES = ("throughput", "input_speed", "fit_speed", "start_up", "first_step", "overlap")
NAMES += ("projection", "saving", "recovery", "growth", "attempts", "many_cores", "gpu")


def failing(modules: Sequence[str], rounds: int) -> list[str]:
    """Each runs in a process of its own, so that its failure or its memory affects no other."""
    return [
        module
        for module in modules
        if subprocess.call([sys.executable, "-c", f"from {module} import main; main({rounds})"])
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}")
    parser.add_argument("--rounds", type=int, default=3, help="of those that do not take turns")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in NAMES]:
        parser.error(f"there is no benchmark {unknown[0]}")
    if failed := failing([f"benchmarks.{x}" for x in options.names or NAMES], options.rounds):
        sys.exit(f"failed: {', '.join(failed)}")
