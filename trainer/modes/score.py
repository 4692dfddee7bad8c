"""One rank of `ringleader evaluate`."""

import argparse
import sys

from ringleader.cluster.run.ledger import Selection
from ringleader.configs.loader import Loaded
from ringleader.trainer.modes.beside import read_options, run_beside
from ringleader.trainer.process.runtime import Runtime


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--every", type=int)
    parser.add_argument("--watch", action="store_true")
    parser.add_argument("--per-example", action="store_true")
    options = read_options(parser)
    selection = Selection(options.checkpoint, options.every, options.per_example)

    def work(loaded: Loaded, runtime: Runtime) -> None:
        from ringleader.trainer.using.evaluation import evaluate

        folder, run = options.run_dir, options.run
        evaluate(loaded, runtime, folder, run, options.split, selection, options.watch)

    return run_beside(options, work)


if __name__ == "__main__":
    sys.exit(main())
