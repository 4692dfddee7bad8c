"""`ringleader evaluate`: what has been scored before is shown, and not scored again."""

from typing import Annotated

import typer
from typer import Option

from ringleader.cluster.protocol import Exit
from ringleader.cluster.requests import EvaluateRequest
from ringleader.cluster.run import evaluations
from ringleader.cluster.run.checkpoint_choice import choose_step
from ringleader.cluster.run.evaluations import (
    CheckpointScores,
    EvaluationResults,
    Selection,
    describe_data,
)
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import MANIFEST, Manifest
from ringleader.configs.errors import UsageError
from ringleader.configs.schema import Config
from ringleader.launcher.api import control
from ringleader.launcher.backends.registry import backend_for
from ringleader.launcher.commands.checkpoint_jobs import (
    check_choice,
    data_name,
    in_own_folder,
    job_for,
    refuse_if_busy,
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
from ringleader.launcher.messages import say
from ringleader.launcher.summary import short
from ringleader.launcher.target import Target


@placed(ANYWHERE)
def evaluate(
    path: RunPath,
    target: Target,
    overrides: Overrides = None,
    checkpoint: Choice = None,
    split: Annotated[
        str | None,
        Option(metavar="NAME", help="Any split that the task knows.", show_default="validation"),
    ] = None,
    all_: Annotated[bool, Option("--all", help="Evaluate every checkpoint.")] = False,
    every: Annotated[
        int | None, Option(metavar="K", min=1, help="Evaluate every K-th checkpoint and the last.")
    ] = None,
    watch: Annotated[
        bool, Option("--watch", help="Evaluate checkpoints as they come, until the run ends.")
    ] = False,
    per_example: Annotated[
        bool, Option("--per-example", help="Also write a CSV with a row for each example.")
    ] = False,
    name: Annotated[
        str | None,
        Option(
            "--name",
            metavar="NAME",
            help="The folder in evaluations/.",
            show_default="the split, with a hash if overrides change the data",
        ),
    ] = None,
    reset: Annotated[
        bool, Option("--reset", help="Move the earlier scores to set-aside/, and evaluate again.")
    ] = False,
    dry_run: DryRun = False,
) -> None:
    """Evaluate a run's checkpoints, also while it trains."""
    if all_ or watch:
        every = every or 1
    if every and checkpoint:
        raise UsageError("--checkpoint chooses one, so it cannot go with --all, --every or --watch")
    run, selection = RunFolder.existing(path), Selection(checkpoint or "latest", every, per_example)
    job = job_for(run, [*(overrides or ()), *target.overrides()])
    config = job.loaded.config
    split = split or (config.validation.splits or ["validation"])[0]
    watch = watch and control.is_active(run)
    is_there = not watch and check_choice(run, config, selection.checkpoint, target)
    request = EvaluateRequest(
        run.path, split, selection.checkpoint, selection.every, watch, selection.per_example
    )
    name = data_name(run, config, split) if name is None else name
    job = in_own_folder(job, name, request)
    if dry_run:
        raise typer.Exit(run_job(job, target, dry_run))

    backend_for(target)  # which may refuse, and then the earlier scores must stay
    refuse_if_busy(job.folder)
    if reset and (place := evaluations.set_aside(job.folder)):
        say(f"the earlier scores are now in {short(place)}")
    results = EvaluationResults(job.folder, run)
    results.expect(describe_data(config, split))
    if is_there and (entries := _all_scored(results, run, config, selection)):
        for entry in entries:
            say(f"{evaluations.scores_line(entry)}  (scored before)")
        say("there is nothing new to score; --reset scores again")
        code = Exit.FINISHED
    else:
        code = run_job(job, target)
        if not (is_there or watch or target.wait):  # the table, if any, is of earlier checkpoints
            raise typer.Exit(code)
    if code == Exit.FINISHED and results.table.exists():
        say(f"scores: {short(results.table)}")
        if selection.per_example:
            say(f"each example: {short(results.examples_file(0).parent)}")
    raise typer.Exit(code)


def _all_scored(
    results: EvaluationResults, run: RunFolder, config: Config, selection: Selection
) -> list[CheckpointScores]:
    """The entries of all that is selected, or none if something is still to be scored."""
    if selection.every:
        manifests = results.among_all(selection.every, with_last=True)
    else:
        step = choose_step(run, config.validation, selection.checkpoint)
        manifests = list(filter(None, [Manifest.read_if_whole(run.checkpoint(step) / MANIFEST)]))
    entries = [results.find(manifest, selection.per_example) for manifest in manifests]
    return list(filter(None, entries)) if all(entries) else []
