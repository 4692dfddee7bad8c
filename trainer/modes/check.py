"""Does a config's task import, build, read its data and give gradients? Nothing is trained."""

import argparse
import math
import os
import sys
from contextlib import suppress
from fractions import Fraction
from typing import Any

from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import Loaded, expand_path, load
from ringleader.trainer.modes.answer import answer

_GPU_DRIVERS = ("libcuda.so", "libnvidia-ml", "libamdhip")


def check(loaded: Loaded, ranks: int, partial: bool, starts: bool) -> dict[str, Any]:
    """`partial`: the job will have variables, files or packages that are missing here.

    `starts`: the run has no checkpoint yet, and so will read `init_from`.
    """
    from ringleader.trainer.data.order import training_positions
    from ringleader.trainer.loading import make_task
    from ringleader.trainer.model import Model
    from ringleader.trainer.state.warm_start import warm_start
    from ringleader.trainer.step.forward import graph

    train, source = loaded.config.train, loaded.config.init_from
    unknown = _check_paths(loaded, partial)
    try:
        if unknown:
            make_task(loaded, with_paths=False)
            return {"unchecked": [f"{', '.join(unknown)}, which only the job has, and so the data"]}
        model = Model(loaded, rank=0, size=ranks, threads=1)
    except UsageError as error:
        if not (partial and "ModuleNotFoundError" in str(error)):
            raise
        return {"unchecked": [f"the task ({str(error).splitlines()[-1].strip()})"]}
    first = next(training_positions(0, train.batch_size, model.own))
    (batch,) = model.feed.batches([first], len(first))
    graph(lambda x: model.gradients(x, model.goals, False).sums).get_concrete_function(batch)
    unchecked = []
    if source and starts and _only_in_job(source.path, partial):
        unchecked.append("init_from, which only the job has")
    elif starts:
        warm_start(loaded, model.state, model.inventory, print)

    per_epoch = Fraction(model.examples["train"], train.batch_size)
    timed = train.length.unit == "seconds"
    weights = model.inventory.weights.values()
    return {
        "examples": model.examples,
        "parameters": sum(math.prod(weight.shape) for weight in weights if weight.trainable),
        "steps": None if timed else math.ceil(train.length.in_steps(per_epoch)),
        "unchecked": unchecked,
        "warnings": model.warnings,
    }


def check_horovod() -> dict[str, Any]:
    from ringleader.trainer.comm.collectives import built_with

    try:
        built = built_with()
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        if any(driver in reason for driver in _GPU_DRIVERS):
            return {"unchecked": ["the Horovod build, which needs a GPU driver to load"]}
        raise UsageError(
            f"Horovod does not load in {sys.executable}: {reason}\n"
            "Run `ringleader setup` in that environment, or load the site's Horovod module."
        ) from None
    if not built["mpi"]:
        raise UsageError("this Horovod was built without MPI; run `ringleader setup --force`")
    return {"for_gpus": built["gpus"], "unchecked": []}


def _check_paths(loaded: Loaded, partial: bool) -> list[str]:
    """The paths that cannot be looked at here."""
    unknown = []
    for name, text in loaded.config.paths.items():
        if _only_in_job(text, partial):
            unknown.append(f"paths.{name}")
            continue
        with suppress(KeyError):  # making the task reports the variable
            if not (path := expand_path(text)).exists():
                message = f"{os.path.abspath(path)} does not exist"
                raise loaded.document.error(("paths", name), message)
    return unknown


def _only_in_job(text: str, partial: bool) -> bool:
    try:
        return not expand_path(text).exists() and partial
    except KeyError as error:
        return partial or str(error.args[0]).startswith("SLURM_")


def _answer(options: argparse.Namespace) -> dict[str, Any]:
    horovod = check_horovod() if options.horovod else {"unchecked": []}
    loaded = load(options.source[0], options.source[1:])
    resumes = options.run_dir and RunFolder.at(options.run_dir).checkpoint_steps()
    task = check(loaded, options.ranks, options.partial, starts=not resumes)
    return horovod | task | {"unchecked": horovod["unchecked"] + task["unchecked"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("source", nargs="+")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--run-dir")
    for flag in ("--horovod", "--partial"):
        parser.add_argument(flag, action="store_true")
    answer(lambda: _answer(parser.parse_args()))
