"""The commands that run many jobs as one study."""

from pathlib import Path
from typing import Annotated

import typer

from ringleader.configs.errors import UsageError
from ringleader.launcher.cli import completion
from ringleader.launcher.cli.options import ANYWHERE, ConfigName, DryRun, Fresh, placed
from ringleader.launcher.jobs.target import Target

commands = typer.Typer()

_PARALLEL = 4


@commands.command(rich_help_panel="Train")
@placed(ANYWHERE)
def sweep(
    target: Target,
    config: ConfigName,
    grid: Annotated[
        list[str],
        typer.Argument(
            metavar="key=a,b,c...",
            help="Settings, each with one value or several.",
            autocompletion=completion.keys,
        ),
    ],
    run_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the points' run folders go.", show_default="runs"),
    ] = None,
    max_parallel: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="How many points may run at once.",
            show_default=str(_PARALLEL),
            rich_help_panel="Slurm job",
        ),
    ] = None,
    fresh: Fresh = False,
    dry_run: DryRun = False,
) -> None:
    """Train every combination of some settings. The same command again does what is unfinished."""
    from ringleader.launcher.studies.grid import make_points

    if max_parallel and max_parallel > 1 and not target.is_slurm:
        raise UsageError("points run one after another here; --max-parallel needs --submit")
    points = make_points(config, grid, target.overrides(), run_dir)

    from ringleader.launcher.studies.sweep import sweep

    raise typer.Exit(sweep(points, target.backend(), max_parallel or _PARALLEL, fresh, dry_run))
