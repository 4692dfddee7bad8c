"""One rank of a job in a scaling study: time training steps, and all-reduces of many sizes."""

import argparse
import sys
from functools import partial

from ringleader.cluster.guard.guard import Guard
from ringleader.cluster.measurement import Measurement
from ringleader.cluster.placement import Offer, Started, narrowed
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.loader import Loaded, load
from ringleader.trainer.comm.world import World
from ringleader.trainer.process.entry import run_rank
from ringleader.trainer.process.runtime import start_runtime


def _work(loaded: Loaded, options: argparse.Namespace, world: World) -> Exit:
    offers = world.all_gather(Offer.read())
    cores = loaded.config.resources.cpus_per_rank
    if cores:
        narrowed(world.rank, offers, cores).bind()
    runtime = start_runtime(world, loaded.config.train)
    from ringleader.trainer.measuring import measure
    from ringleader.trainer.scores.scoring import Interrupted

    try:
        found = measure(loaded, runtime, offers, options.warmup, options.steps)
    except Interrupted:
        return Exit(world.highest(world.pulse.stop))
    if world.rank == 0:
        found.write(Measurement.path(options.run_dir))
    return Exit.FINISHED


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("source", nargs="+", help="the config and its overrides")
    parser.add_argument("--run-dir", type=RunFolder.at, required=True)
    for name in ("--warmup", "--steps"):
        parser.add_argument(name, type=int, required=True)
    options = parser.parse_intermixed_args()
    loaded, started = load(options.source[0], options.source[1:]), Started.read()
    work = partial(_work, loaded, options)
    guard = Guard(options.run_dir, started, loaded.config.watchdog)
    return guard.run(lambda pulse: run_rank(pulse, started, loaded.config, work))


if __name__ == "__main__":
    sys.exit(main())
