"""`ringleader predict`."""

import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ringleader.cluster.requests import PredictRequest
from ringleader.cluster.run.folder import UNFINISHED, RunFolder
from ringleader.configs.errors import UsageError
from ringleader.launcher.commands.checkpoint_jobs import (
    check_choice,
    data_name,
    in_own_folder,
    job_for,
    refuse_if_busy,
    writable_ancestor,
)
from ringleader.launcher.commands.follow import run_job
from ringleader.launcher.commands.options import (
    ANYWHERE,
    Choice,
    DryRun,
    Overrides,
    RunPath,
    placed,
)
from ringleader.launcher.target import Target


@placed(ANYWHERE)
def predict(
    path: RunPath,
    target: Target,
    overrides: Overrides = None,
    checkpoint: Choice = None,
    split: Annotated[
        str | None, Option(metavar="NAME", help="The data to predict.", show_default="test")
    ] = None,
    out: Annotated[
        str | None,
        Option(metavar="DIR", help="A new or empty folder.", show_default="in RUN/evaluations"),
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Run batch inference with a checkpoint, and write the predictions in input order."""
    run, checkpoint = RunFolder.existing(path), checkpoint or "latest"
    job = job_for(run, [*(overrides or ()), *target.overrides()])
    config = job.loaded.config
    split = split or (config.test.splits or ["test"])[0]
    check_choice(run, config, checkpoint, target)
    place = None
    if out is not None:
        place = Path(os.path.abspath(os.path.expanduser(out)))
        if os.path.lexists(place) and (not place.is_dir() or {*os.listdir(place)} - {UNFINISHED}):
            raise UsageError(f"{out} exists and is not an empty folder; choose another --out")
        writable_ancestor(place)
    name = f"predict-{data_name(run, config, split)}"
    job = in_own_folder(job, name, PredictRequest(run.path, split, checkpoint, place))
    if not dry_run:
        refuse_if_busy(job.folder)
    raise typer.Exit(run_job(job, target, dry_run))
