"""`python -m benchmarks [NAME ...]`. Run it with nothing else on the machine."""

import argparse
from importlib import import_module

NAMES = ("throughput", "input_speed", "fit_speed", "start_up", "first_step", "overlap")
NAMES += ("projection", "saving", "recovery", "growth", "attempts", "many_cores", "gpu")

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}")
parser.add_argument("--rounds", type=int, default=3, help="of those that do not take turns")
options = parser.parse_args()
for name in options.names or NAMES:
    if name not in NAMES:
        parser.error(f"there is no benchmark {name}")
    import_module(f"benchmarks.{name}").main(options.rounds)
