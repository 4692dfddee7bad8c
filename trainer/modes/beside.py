"""One rank of a job that uses a run's checkpoints, in a folder of its own and under its guard."""

import argparse
import sys
from collections.abc import Callable
from contextlib import ExitStack

from ringleader.cluster.guard.guard import Guard
from ringleader.cluster.placement import Started
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.lease import Lease
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import Loaded, load
from ringleader.trainer.comm.world import World
from ringleader.trainer.process.entry import run_rank
from ringleader.trainer.process.runtime import Runtime, start_runtime


def read_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("source", nargs="+", help="the config and its overrides")
    parser.add_argument("--run-dir", type=RunFolder.at, required=True, help="this job's folder")
    parser.add_argument("--run", type=RunFolder.at, required=True, help="the run, only read")
    parser.add_argument("--split", required=True)
    parser.add_argument("--checkpoint", default="latest")
    return parser.parse_intermixed_args()


def run_beside(options: argparse.Namespace, work: Callable[[Loaded, Runtime], None]) -> int:
    """`work` should import TensorFlow only when called."""
    started, folder = Started.read(), options.run_dir
    try:
        loaded = load(options.source[0], options.source[1:])
        folder.create()
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return Exit.USAGE

    def rank(world: World) -> Exit:
        with ExitStack() as held:
            if world.rank == 0:
                held.enter_context(Lease(folder, world.launch))
            runtime = start_runtime(world, loaded.config.train)
            from ringleader.trainer.scores.scoring import Interrupted

            try:
                work(loaded, runtime)
            except Interrupted:
                return Exit(world.highest(world.pulse.stop))
        return Exit.FINISHED

    guard = Guard(folder, started, loaded.config.watchdog)
    return guard.run(lambda pulse: run_rank(pulse, started, loaded.config, rank))
