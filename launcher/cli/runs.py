"""The commands for living with runs."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ringleader.cluster.run.folder import RunFolder
from ringleader.launcher.cli.options import AsJson, RunPath

commands = typer.Typer()


@commands.command(rich_help_panel="Follow")
def status(run: RunPath, as_json: AsJson = False) -> None:
    """Show a run's state, scores and, if it failed, the verdict."""
    from ringleader.launcher.jobs import control
    from ringleader.launcher.summary import status_text

    found = control.status(RunFolder.existing(run))
    print(json.dumps(found, indent=2) if as_json else status_text(found))


@commands.command(rich_help_panel="Follow")
def logs(
    run: RunPath,
    follow: Annotated[bool, typer.Option("-f", "--follow", help="Until the run ends.")] = False,
    rank: Annotated[int, typer.Option("--rank", min=0, help="Whose output.")] = 0,
) -> None:
    """Show one rank's full output."""
    from ringleader.launcher.listing import show_log

    show_log(RunFolder.existing(run), rank, follow)


@commands.command(rich_help_panel="Follow")
def stop(
    run: RunPath,
    wait: Annotated[bool, typer.Option(help="Return only when the job has ended.")] = True,
) -> None:
    """Have a run save and end. It can be resumed, but will not continue by itself."""
    from ringleader.launcher.jobs import control

    control.stop(RunFolder.existing(run), wait)


@commands.command(rich_help_panel="Follow")
def runs(
    root: Annotated[Path | None, typer.Argument(help="Where to look.", show_default="runs")] = None,
    as_json: AsJson = False,
) -> None:
    """List runs, the best first."""
    from ringleader.configs.loader import user_defaults
    from ringleader.launcher.listing import find_runs, ranked_statuses, runs_table

    root = root or user_defaults()[1]
    statuses = ranked_statuses(find_runs(root))
    if as_json:
        print(json.dumps(statuses, indent=2))
    else:
        print(runs_table(statuses) if statuses else f"there are no runs in {root}")
