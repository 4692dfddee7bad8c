"""The options of `ringleader sweep`, and a sweep that trains all its points in full."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ringleader.cluster.protocol import Exit
from ringleader.configs.units import counted
from ringleader.launcher.api.source_run import check_sources
from ringleader.launcher.commands import completion
from ringleader.launcher.commands.listing import ranked_statuses, runs_table
from ringleader.launcher.commands.options import ANYWHERE, ConfigName, DryRun, Fresh, placed
from ringleader.launcher.commands.sweep.grid import MAX_POINTS, Point, make_points
from ringleader.launcher.commands.sweep.halving import halve
from ringleader.launcher.commands.sweep.running import (
    ARRAY_LIMIT,
    Runner,
    exit_of,
    repeating,
    unfinished,
)
from ringleader.launcher.messages import say, tell
from ringleader.launcher.summary import program, short
from ringleader.launcher.target import Target


@placed(ANYWHERE)
def sweep(
    target: Target,
    config: ConfigName,
    grid: Annotated[
        list[str],
        typer.Argument(
            metavar="key=a,b,c...",
            help="Settings, each with one value or several. With --random, also a range: "
            "log(LOW,HIGH), uniform(LOW,HIGH) or int(LOW,HIGH).",
            autocompletion=completion.keys,
        ),
    ],
    random: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=MAX_POINTS, help="Random search: draw so many points."
        ),
    ] = None,
    halving: Annotated[
        bool,
        typer.Option(
            "--halving",
            help="Successive halving: train all points briefly, and go on with the best third.",
        ),
    ] = False,
    max_parallel: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            help="How many points may run at once, each on GPUs or cores of its own.",
            show_default=f"1; {ARRAY_LIMIT} in a job array",
        ),
    ] = None,
    run_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the points' run folders go.", show_default="runs"),
    ] = None,
    fresh: Fresh = False,
    dry_run: DryRun = False,
) -> None:
    """Search hyperparameters, on a grid or at random.

    Each point is an ordinary run, and the same command again trains only what is unfinished. The
    exit code is 1 if a point failed, and 130 if one was stopped.
    """
    points = make_points(config, grid, target.overrides(), run_dir, random)
    points = [replace(point, job=replace(point.job, fresh=fresh)) for point in points]
    check_sources((point.job for point in points), target.after)
    search = halve if halving else _train_all
    raise typer.Exit(search(points, Runner(target, max_parallel), dry_run))


def _train_all(points: Sequence[Point], runner: Runner, dry_run: bool) -> Exit:
    due, active = unfinished(points)
    counts = {"finished": len(points) - active - len(due), "queued or running": active}
    done = "".join(f"{count} {state}, " for state, count in counts.items() if count)
    tell(f"{counted(len(points), 'point')}: {done}{len(due)} to do")
    text = runner.render(due)
    if dry_run:
        if text:
            say(text)
        return Exit.FINISHED
    runner.check(due)
    code = exit_of(runner.run(due), len(due)) if due else Exit.FINISHED
    statuses = ranked_statuses(p.job.folder for p in points if p.job.folder.is_run())
    # A point that `run` had finished before has no description of its settings.
    texts = {str(p.job.folder.path): p.job.loaded.config.description for p in points}
    say(f"\n{runs_table([s | {'description': texts[s['path']]} for s in statuses])}")
    if any(status["state"] in ("pending", "running") for status in statuses):
        root = points[0].job.folder.path.parent
        say(f"\nto see the ranking later: {program('ringleader')} runs {short(root)}")
    elif code != Exit.FINISHED:
        say(f"\n{repeating(points)} does only what is unfinished")
    return code
