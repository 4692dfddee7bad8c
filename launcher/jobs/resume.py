"""Going on with a run from its folder alone, or going back to an earlier checkpoint first."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ringleader.cluster import checkpoints
from ringleader.cluster.folder import RunFolder
from ringleader.cluster.history import read_jobs, read_manifests
from ringleader.cluster.lease import Lease
from ringleader.cluster.protocol import Exit
from ringleader.cluster.records import RunRecord
from ringleader.cluster.standing import best_checkpoint, refuse_other_mathematics
from ringleader.configs.errors import UsageError
from ringleader.configs.schema import Config
from ringleader.launcher.console import say
from ringleader.launcher.jobs import control
from ringleader.launcher.jobs.job import training_job
from ringleader.launcher.jobs.target import Target
from ringleader.launcher.summary import short


def resume(
    folder: RunFolder, overrides: Sequence[str], target: Target, start: str | None, dry_run: bool
) -> Exit:
    target, directory = _as_before(folder, target)
    job = training_job(str(folder.config), [*overrides, *target.overrides()], str(folder.path))
    job, backend = replace(job, directory=directory), target.backend()
    if start is not None:
        step = choose_step(folder, job.loaded.config, start)
        if not dry_run:
            control.refuse_if_active(folder)
            refuse_other_mathematics(folder, job.loaded.config)
            _go_back(folder, step)
    return control.launch(job, backend, dry_run=dry_run)


def choose_step(folder: RunFolder, config: Config, choice: str) -> int:
    """The checkpoint that `best` or a step number names."""
    steps = folder.checkpoint_steps()
    if choice == "best":
        if best := best_checkpoint(folder, config.validation, read_manifests(folder)):
            return best.step
        raise UsageError(f"no checkpoint of {folder.path} has a validation score")
    if choice.isdecimal() and int(choice) in steps:
        return int(choice)
    known = f"its checkpoints are at steps {', '.join(map(str, steps))}" if steps else "it has none"
    raise UsageError(f"{folder.path} has no checkpoint {json.dumps(choice)}; {known}")


def _go_back(folder: RunFolder, step: int) -> None:
    with Lease(folder, "resume.0"):
        checkpoints.verify(folder.checkpoint(step))
        if later := [other for other in folder.checkpoint_steps() if other > step]:
            place = checkpoints.set_aside(folder, later, f"after-step-{step}")
            say(f"back at step {step}; the later checkpoints and rows are kept in {short(place)}")


def _as_before(folder: RunFolder, target: Target) -> tuple[Target, Path]:
    """The last job's place and working directory, unless the options name another back end."""
    jobs, run = read_jobs(folder), RunRecord.read(folder.record)
    before, directory = Target(), Path.cwd()
    if run and run.attempts:
        before = Target(ranks=run.attempts[-1].world_size)
        directory = Path(run.attempts[-1].directory)
    if jobs:
        before = Target(submit=jobs[-1].backend == "slurm", **jobs[-1].options)
        directory = Path(jobs[-1].directory)
    if not (target.is_local or target.is_slurm):
        target = replace(before, wait=target.wait)
    elif target.is_slurm and not target.sbatch_args:
        target = replace(target, sbatch_args=before.sbatch_args)
    return target, directory if directory.is_dir() else Path.cwd()
