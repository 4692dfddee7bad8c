"""`ringleader scale`: its options."""

from pathlib import Path
from typing import Annotated

import typer

from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load
from ringleader.launcher.commands.options import (
    ANYWHERE,
    ConfigName,
    DryRun,
    Fresh,
    Overrides,
    placed,
    without,
)
from ringleader.launcher.commands.scale.conduct import run_study
from ringleader.launcher.commands.scale.efficiency import Efficiency
from ringleader.launcher.commands.scale.plan import Mode, Study, parse_sizes
from ringleader.launcher.commands.scale.to_target.design import DEFAULT_SEEDS, Design
from ringleader.launcher.target import Target


@placed(without(ANYWHERE, "ranks", "nodes", "after"))
def scale(
    target: Target,
    config: ConfigName,
    sizes: Annotated[
        str, typer.Option("--ranks", "-n", metavar="1,2,4", help="The rank counts to measure.")
    ],
    overrides: Overrides = None,
    mode: Annotated[
        Mode | None,
        typer.Option(
            case_sensitive=False,
            show_default="weak",
            help="Weak scaling keeps each rank's batch, strong scaling the global batch.",
        ),
    ] = None,
    steps: Annotated[int, typer.Option(min=1, help="Timed steps in each job.")] = 50,
    warmup: Annotated[int, typer.Option(min=1, help="Steps before them.")] = 10,
    repeats: Annotated[int, typer.Option(min=1, max=100, help="Jobs for each count.")] = 3,
    efficiency: Efficiency = None,
    score: Annotated[
        str | None,
        typer.Option(
            "--target",
            metavar="METRIC=VALUE",
            help="Also train to this validation score, such as accuracy=0.9, at several batch "
            "sizes, and find the time and cost to it for each rank count.",
        ),
    ] = None,
    batch_sizes: Annotated[
        str | None,
        typer.Option(
            metavar="128,512,2048",
            help="The global batch sizes to train at.",
            show_default="4 or 5 that span the study's",
        ),
    ] = None,
    seeds: Annotated[
        int | None,
        typer.Option(
            min=1, max=100, help="Trainings at each batch size.", show_default=str(DEFAULT_SEEDS)
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The study's folder.", show_default="in runs")
    ] = None,
    fresh: Fresh = False,
    dry_run: DryRun = False,
) -> None:
    """Run a scaling study, to find how many GPUs to ask for.

    The same command again does what is missing. In place of CONFIG, `-- python train.py` times the
    first fit of a Keras script that uses RunCallback.
    """
    if score is None and (batch_sizes is not None or seeds):
        raise UsageError("--batch-sizes and --seeds need --target, such as --target accuracy=0.9")
    source = (config, *(overrides or ()), *target.overrides())
    loaded = load(config, source[1:])
    study = Study(loaded, source, target, parse_sizes(sizes), mode, warmup, steps, repeats, out)
    design = None if score is None else Design.of(study, score, batch_sizes, seeds)
    raise typer.Exit(run_study(study, design, efficiency, fresh, dry_run))
