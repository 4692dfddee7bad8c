"""One rank of `ringleader predict`."""

import argparse
import sys
from pathlib import Path

from ringleader.configs.loader import Loaded
from ringleader.trainer.modes.beside import read_options, run_beside
from ringleader.trainer.process.runtime import Runtime


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--out", type=Path)
    options = read_options(parser)

    def work(loaded: Loaded, runtime: Runtime) -> None:
        from ringleader.trainer.using.prediction import predict

        folder, run = options.run_dir, options.run
        predict(loaded, runtime, folder, run, options.split, options.checkpoint, options.out)

    return run_beside(options, work)


if __name__ == "__main__":
    sys.exit(main())
