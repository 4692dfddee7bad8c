"""`ringleader run`, `submit` and `resume`."""

from dataclasses import replace
from typing import Annotated

import typer

from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.errors import UsageError
from ringleader.launcher.api.resume import resumed_job
from ringleader.launcher.commands import completion
from ringleader.launcher.commands.follow import run_job
from ringleader.launcher.commands.options import (
    ANYWHERE,
    HOROVODRUN,
    LOCAL,
    SLURM,
    Command,
    ConfigName,
    DryRun,
    Fresh,
    Overrides,
    RunPath,
    placed,
)
from ringleader.launcher.commands.smoke import smoke as smoke_test
from ringleader.launcher.jobs.job import training_job
from ringleader.launcher.target import Target


def _training_command(purpose: str, queued: bool) -> Command:
    def train(
        target: Target,
        config: ConfigName,
        overrides: Overrides = None,
        run_dir: Annotated[
            str | None,
            typer.Option(metavar="DIR", help="The run folder.", show_default="runs/<name>-<hash>"),
        ] = None,
        fresh: Fresh = False,
        dry_run: DryRun = False,
        smoke: Annotated[
            bool,
            typer.Option("--smoke", help="Smoke test: a few steps, in a temporary run folder."),
        ] = False,
    ) -> None:
        target = replace(target, submit=queued)
        overrides = [*(overrides or ()), *target.overrides()]
        if smoke and (run_dir or fresh):
            raise UsageError("--smoke uses a throwaway folder; leave out --run-dir and --fresh")
        if smoke:
            raise typer.Exit(smoke_test(config, overrides, target, dry_run))
        job = replace(training_job(config, overrides, run_dir), fresh=fresh)
        raise typer.Exit(run_job(job, target, dry_run))

    own_command = "In place of CONFIG, `-- COMMAND ...` starts any Horovod, MPI or PyTorch program."
    train.__doc__ = f"{purpose}\n\n{own_command}"
    return placed(SLURM if queued else LOCAL | HOROVODRUN)(train)


run = _training_command(
    "Train on this host, over ssh or in the current allocation. The same command again resumes.",
    queued=False,
)
submit = _training_command(
    "Train as a Slurm job, which requeues itself after a time limit or preemption.", queued=True
)


@placed(ANYWHERE)
def resume(
    target: Target,
    run: RunPath,
    overrides: Overrides = None,
    start: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="STEP|best",
            help="Roll back to this checkpoint; later ones are set aside.",
        ),
    ] = None,
    amend: Annotated[
        list[str] | None,
        typer.Option(
            metavar="key=value",
            help="Change a hyperparameter from this step on: the learning rate, schedule, gradient "
            "clipping, weight decay or batch size. May be repeated.",
            autocompletion=completion.keys,
        ),
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Resume a run from its last checkpoint. By default it uses the same hosts or cluster."""
    job, target = resumed_job(
        RunFolder.existing(run), overrides or [], target, start, dry_run, amendments=amend or []
    )
    raise typer.Exit(run_job(job, target, dry_run))
