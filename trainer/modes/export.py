"""`ringleader export`: one process, without MPI."""

import argparse
from pathlib import Path
from typing import Any

from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.loader import load
from ringleader.trainer.modes.answer import answer


def work(options: argparse.Namespace) -> dict[str, Any]:
    from ringleader.trainer.using.exporting import export

    loaded = load(options.source[0], options.source[1:])
    return export(
        loaded, options.run, options.checkpoint, options.out, options.split, options.model
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("source", nargs="+")
    parser.add_argument("--run", type=RunFolder.at, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--checkpoint", default="latest")
    parser.add_argument("--split")
    parser.add_argument("--model")
    answer(lambda: work(parser.parse_args()))
