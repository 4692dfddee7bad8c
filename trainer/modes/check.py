"""Does a config's task import, build, read its data and give gradients? Nothing is trained."""

import argparse
import math
import os
from fractions import Fraction
from typing import Any

from ringleader.configs.loader import Loaded, expand_path, load
from ringleader.trainer.modes.answer import answer


def check(loaded: Loaded, ranks: int, later: list[str]) -> dict[str, Any]:
    """`later` names variables that only the job will have, such as SLURM_TMPDIR."""
    from ringleader.trainer.assembly import Model
    from ringleader.trainer.data.order import training_positions
    from ringleader.trainer.loading import make_task
    from ringleader.trainer.step.forward import graph

    if unknown := _check_paths(loaded, later):
        make_task(loaded, with_paths=False)
        return {"unchecked": [f"{', '.join(unknown)}, which only the job knows, and so the data"]}
    train = loaded.config.train
    model = Model(loaded, rank=0, size=ranks, threads=1)
    first = next(training_positions(0, train.batch_size, model.own))
    (batch,) = model.feed.batches([first], len(first))
    graph(lambda x: model.gradients(x, model.goals, False).sums).get_concrete_function(batch)

    per_epoch = Fraction(model.examples["train"], train.batch_size)
    timed = train.length.unit == "seconds"
    weights = model.inventory.weights.values()
    return {
        "examples": model.examples,
        "parameters": sum(math.prod(weight.shape) for weight in weights if weight.trainable),
        "steps": None if timed else math.ceil(train.length.in_steps(per_epoch)),
        "unchecked": [],
    }


def _check_paths(loaded: Loaded, later: list[str]) -> list[str]:
    unknown = []
    for name, text in loaded.config.paths.items():
        try:
            path = expand_path(text)
        except KeyError as error:
            if error.args[0].startswith("SLURM_") or error.args[0] in later:
                unknown.append(f"paths.{name}")
            continue  # otherwise, making the task reports it
        if not path.exists():
            raise loaded.document.error(("paths", name), f"{os.path.abspath(path)} does not exist")
    return unknown


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("source", nargs="+")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--later", action="append", default=[])
    options = parser.parse_args()
    answer(lambda: check(load(options.source[0], options.source[1:]), options.ranks, options.later))
