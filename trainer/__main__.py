"""`python -m ringleader.trainer CONFIG`: one rank of a training run, under its guard."""

import argparse
import sys
from functools import partial

from ringleader.cluster.guard.guard import Guard
from ringleader.cluster.placement import Started
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.ownership import refuse_if_foreign
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load
from ringleader.trainer.process.entry import run_rank
from ringleader.trainer.training import run_training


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
        refuse_if_foreign(folder)
        folder.create()
    except UsageError as error:
        if started.rank == 0 or started.by_launcher:
            print(f"error: {error}", file=sys.stderr)
        return Exit.USAGE
    work = partial(run_training, loaded, folder)
    guard = Guard(folder, started, loaded.config.watchdog)
    return guard.run(lambda pulse: run_rank(pulse, started, loaded.config, work))


if __name__ == "__main__":
    sys.exit(main())
