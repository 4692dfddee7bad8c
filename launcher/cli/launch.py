"""The commands that start training. Each reads its config before any further import, so that
a mistake in it is answered at once."""

from dataclasses import replace
from typing import Annotated

import typer

from ringleader.configs.errors import UsageError
from ringleader.launcher.cli.options import (
    ANYWHERE,
    HOROVODRUN,
    LOCAL,
    SLURM,
    ConfigName,
    DryRun,
    Fresh,
    Overrides,
    RunDir,
    RunPath,
    Smoke,
    placed,
)
from ringleader.launcher.jobs.target import Target

commands = typer.Typer()


@commands.command(rich_help_panel="Train")
@placed(LOCAL | HOROVODRUN)
def run(
    target: Target,
    config: ConfigName,
    overrides: Overrides = None,
    run_dir: RunDir = None,
    fresh: Fresh = False,
    dry_run: DryRun = False,
    smoke: Smoke = False,
) -> None:
    """Train here, through mpirun. The same command again resumes.

    In place of CONFIG, `-- COMMAND ...` starts any Horovod or MPI program.
    """
    _train(target, config, overrides or [], run_dir, fresh, dry_run, smoke)


@commands.command(rich_help_panel="Train")
@placed(SLURM)
def submit(
    target: Target,
    config: ConfigName,
    overrides: Overrides = None,
    run_dir: RunDir = None,
    fresh: Fresh = False,
    dry_run: DryRun = False,
    smoke: Smoke = False,
) -> None:
    """Train as a Slurm job, which continues by itself after a time limit.

    In place of CONFIG, `-- COMMAND ...` starts any Horovod or MPI program.
    """
    _train(replace(target, submit=True), config, overrides or [], run_dir, fresh, dry_run, smoke)


@commands.command(rich_help_panel="Train")
@placed(ANYWHERE)
def resume(
    target: Target,
    run: RunPath,
    overrides: Overrides = None,
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="STEP|best", help="Go back; later work is set aside."),
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Go on with a run, where it last ran unless told otherwise."""
    from ringleader.cluster.run.folder import RunFolder
    from ringleader.launcher.jobs.resume import resume

    raise typer.Exit(resume(RunFolder.existing(run), overrides or [], target, start, dry_run))


@commands.command(rich_help_panel="Train")
def check(
    config: ConfigName,
    overrides: Overrides = None,
    ranks: Annotated[int, typer.Option("-n", "--ranks", min=1, help="For this many ranks.")] = 1,
) -> None:
    """Check a config, its task and its data, without training."""
    from ringleader.launcher.jobs.job import training_job

    job = training_job(config, overrides or [], None)

    from ringleader.launcher.checking import check

    check(job, ranks)


def _train(
    target: Target,
    config: str,
    overrides: list[str],
    run_dir: str | None,
    fresh: bool,
    dry_run: bool,
    smoke: bool,
) -> None:
    if smoke:
        if run_dir or fresh:
            raise UsageError("--smoke uses a throwaway folder; leave out --run-dir and --fresh")
        from ringleader.launcher.smoke import smoke as smoke_test

        raise typer.Exit(smoke_test(config, [*overrides, *target.overrides()], target, dry_run))

    from ringleader.launcher.jobs.job import training_job

    job = training_job(config, [*overrides, *target.overrides()], run_dir)

    from ringleader.launcher.jobs.control import launch

    raise typer.Exit(launch(job, target.backend(), fresh, dry_run))
