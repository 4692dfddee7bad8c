"""`python -m ringleader.trainer CONFIG`: one rank of a training run, under its guard."""

import argparse
import sys
from functools import partial

from ringleader.cluster.folder import RunFolder
from ringleader.cluster.guard.guard import Guard
from ringleader.cluster.placement import Started
from ringleader.cluster.protocol import Exit
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import Loaded, load
from ringleader.trainer.comm.world import World
from ringleader.trainer.process import run_rank


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m ringleader.trainer",
        description="Train as one of the ranks that mpirun or srun starts.",
    )
    parser.add_argument("config", help="a YAML file, or the name of a shipped config")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--run-dir", help="the run folder (default: runs/<name>-<hash>)")
    arguments = parser.parse_intermixed_args()
    started = Started.read()
    try:
        loaded = load(arguments.config, arguments.overrides)
        folder = RunFolder.at(arguments.run_dir or loaded.default_folder)
        folder.refuse_if_foreign()
        folder.create()
    except UsageError as error:
        if started.rank == 0 or started.by_launcher:
            print(f"error: {error}", file=sys.stderr)
        return Exit.USAGE
    work = partial(_train, loaded, folder)
    guard = Guard(folder, started, loaded.config.watchdog)
    return guard.run(lambda pulse: run_rank(pulse, started, loaded.config, work))


def _train(loaded: Loaded, folder: RunFolder, world: World) -> Exit:
    from ringleader.trainer.record.recorder import make_recorder
    from ringleader.trainer.runtime import start_runtime

    recorder = make_recorder(world, folder, loaded.config)
    earlier = world.broadcast(recorder.claim())
    if earlier.complete:
        recorder.release()
        return Exit.FINISHED
    runtime = start_runtime(world, loaded.config.train, earlier.threads)

    from ringleader.trainer.assembly import assemble
    from ringleader.trainer.loop import train

    return train(assemble(loaded, runtime, recorder, earlier))


if __name__ == "__main__":
    sys.exit(main())
