"""The commands that use a run's checkpoints."""

from enum import StrEnum
from typing import Annotated

import typer
from typer import Option

from ringleader.configs.errors import UsageError
from ringleader.launcher.cli.options import ANYWHERE, DryRun, Overrides, RunPath, placed
from ringleader.launcher.jobs.target import Target

commands = typer.Typer()

Choice = Annotated[
    str | None,
    Option("--checkpoint", metavar="latest|best|STEP", help="Which one.", show_default="latest"),
]


class Format(StrEnum):
    SAVEDMODEL = "savedmodel"
    KERAS = "keras"


@commands.command(rich_help_panel="Use")
@placed(ANYWHERE)
def evaluate(
    run: RunPath,
    target: Target,
    overrides: Overrides = None,
    checkpoint: Choice = None,
    split: Annotated[
        str | None, Option(metavar="NAME", help="The data to score.", show_default="validation")
    ] = None,
    all_: Annotated[bool, Option("--all", help="Score every checkpoint.")] = False,
    every: Annotated[
        int | None, Option(metavar="K", min=1, help="Score every K-th checkpoint and the last.")
    ] = None,
    watch: Annotated[
        bool, Option("--watch", help="Score checkpoints as they come, until the run ends.")
    ] = False,
    per_example: Annotated[
        bool, Option("--per-example", help="Also write a CSV with a row for each example.")
    ] = False,
    name: Annotated[
        str | None,
        Option(
            "--name", metavar="NAME", help="The folder in evaluations/.", show_default="the split"
        ),
    ] = None,
    reset: Annotated[bool, Option("--reset", help="Set the earlier scores aside first.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Score a run's checkpoints, also while it trains."""
    from ringleader.cluster.run.folder import RunFolder
    from ringleader.cluster.run.ledger import Selection
    from ringleader.launcher import using

    if all_ or watch:
        every = every or 1
    if every and checkpoint:
        raise UsageError("--checkpoint chooses one, so it cannot go with --all, --every or --watch")
    code = using.evaluate(
        RunFolder.existing(run),
        overrides or [],
        target,
        split=split,
        name=name,
        selection=Selection(checkpoint or "latest", every, per_example),
        watch=watch,
        reset=reset,
        dry_run=dry_run,
    )
    raise typer.Exit(code)


@commands.command(rich_help_panel="Use")
@placed(ANYWHERE)
def predict(
    run: RunPath,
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
    """Write a checkpoint's predictions, in the order of the input."""
    from ringleader.cluster.run.folder import RunFolder
    from ringleader.launcher import using

    code = using.predict(
        RunFolder.existing(run),
        overrides or [],
        target,
        split=split,
        checkpoint=checkpoint or "latest",
        out=out,
        dry_run=dry_run,
    )
    raise typer.Exit(code)


@commands.command(rich_help_panel="Use")
def export(
    run: RunPath,
    overrides: Overrides = None,
    checkpoint: Choice = None,
    form: Annotated[
        Format | None,
        Option("--format", case_sensitive=False, help="By default savedmodel, or as --out ends."),
    ] = None,
    out: Annotated[
        str | None,
        Option(metavar="PATH", help="A new folder or .keras file.", show_default="in RUN/exports"),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="Export only the model in this attribute.")
    ] = None,
    split: Annotated[
        str | None, Option(metavar="NAME", help="The data that shows the inputs' shapes.")
    ] = None,
) -> None:
    """Save a checkpoint as a SavedModel or a .keras file."""
    from ringleader.cluster.run.folder import RunFolder
    from ringleader.launcher.export import export

    export(
        RunFolder.existing(run),
        overrides or [],
        checkpoint=checkpoint or "latest",
        form=form,
        out=out,
        split=split,
        model=model,
    )
