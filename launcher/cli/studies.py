"""The commands that run many jobs as one study."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from ringleader.configs.errors import UsageError
from ringleader.launcher.cli import completion
from ringleader.launcher.cli.options import ANYWHERE, ConfigName, DryRun, Fresh, Overrides, placed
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


class Mode(StrEnum):
    WEAK = "weak"
    STRONG = "strong"


@commands.command(rich_help_panel="Train")
@placed({name: option for name, option in ANYWHERE.items() if name not in ("ranks", "nodes")})
def scale(
    target: Target,
    config: ConfigName,
    sizes: Annotated[
        str, typer.Option("--ranks", "-n", metavar="1,2,4", help="The rank counts to measure.")
    ],
    overrides: Overrides = None,
    mode: Annotated[
        Mode, typer.Option(case_sensitive=False, help="Keep each rank's batch, or the global one.")
    ] = Mode.WEAK,
    steps: Annotated[int, typer.Option(min=1, help="Timed steps in each job.")] = 50,
    warmup: Annotated[int, typer.Option(min=1, help="Steps before them.")] = 10,
    repeats: Annotated[int, typer.Option(min=1, max=100, help="Jobs for each count.")] = 3,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The study's folder.", show_default="in runs")
    ] = None,
    fresh: Fresh = False,
    dry_run: DryRun = False,
) -> None:
    """Measure how a config scales. The same command again does what is missing."""
    from ringleader.configs.loader import load
    from ringleader.launcher.studies.scaling.plan import Study, parse_sizes

    source = (config, *(overrides or ()), *target.overrides())
    loaded = load(config, source[1:])
    loaded.check_task_file()
    kind: Literal["weak", "strong"] = "weak" if mode == Mode.WEAK else "strong"
    study = Study(loaded, source, target, parse_sizes(sizes), kind, warmup, steps, repeats, out)

    from ringleader.launcher.studies.scaling.run import scale

    raise typer.Exit(scale(study, fresh, dry_run))
