"""Going on with a run from its folder alone, or going back to an earlier checkpoint first."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ringleader.cluster.files import write_atomically
from ringleader.cluster.requests import TrainRequest
from ringleader.cluster.run.adoption import adopt
from ringleader.cluster.run.checkpoint_choice import choose_step
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_attempts, read_jobs
from ringleader.cluster.run.ownership import refuse_if_foreign
from ringleader.cluster.run.saved_config import usable_config
from ringleader.cluster.supervision import pipeline
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load, resolved_text
from ringleader.launcher.api import control
from ringleader.launcher.api.amending import Amending
from ringleader.launcher.api.preparation import hold
from ringleader.launcher.backends.registry import backend_named
from ringleader.launcher.jobs import snapshot
from ringleader.launcher.jobs.job import Job, job_of_config, training_job
from ringleader.launcher.messages import tell
from ringleader.launcher.target import Target


def resumed_job(
    folder: RunFolder,
    overrides: Sequence[str],
    target: Target,
    start: str | None = None,
    dry_run: bool = False,
    amendments: Sequence[str] = (),
) -> tuple[Job, Target]:
    """What to launch, and where. `start` names a checkpoint to go back to.

    `amendments` are overrides that change the mathematics from there on.
    """
    refuse_if_foreign(folder)
    target, directory = _as_before(folder, target)
    target = _still_waiting(folder, target)
    path = usable_config(folder, tell)
    if _is_timed_job(folder) and load(path).config.command:
        raise UsageError(
            f"{folder.path} is a job of a scaling study, and a resume would run the whole script; "
            "repeat the `ringleader scale` command, which does only what is missing"
        )
    chooses = (start is not None or amendments) and not dry_run
    if chooses:
        control.refuse_if_active(folder)
    if chooses and folder.rescues():
        with hold(folder):  # so that it can be chosen, or set aside in its turn
            adopt(folder, lambda text: tell(f"warning: {text}"))
    rule = load(path, overrides).config.validation
    step = None if start is None else choose_step(folder, rule, start)
    amending = Amending(folder, path, overrides, step, amendments)
    amend_at = amending.step()
    job = _job(folder, path, [*amending.overrides, *amendments, *target.overrides()], dry_run)
    request = job.request if amend_at is None else TrainRequest(amend_at=amend_at)
    return replace(job, request=request, directory=directory, back_to=step), target


def _is_timed_job(folder: RunFolder) -> bool:
    return folder.path.match("jobs/ranks-*") and (folder.path.parents[1] / "study.json").is_file()


def _job(folder: RunFolder, path: Path, overrides: list[str], dry_run: bool) -> Job:
    """The run's own config and, if it was submitted, its frozen code."""
    saved, frozen = load(path).config, snapshot.current(folder)
    typed = load(path, overrides).config
    if frozen is None or (typed.task, typed.command) != (saved.task, saved.command):
        return training_job(str(path), overrides, str(folder.path))
    # config.yaml names other code if the job never started, or if the folder has moved.
    if frozen.applied_to(saved) != saved and not dry_run:
        control.refuse_if_active(folder)
        write_atomically(path, resolved_text(frozen.applied_to(saved)))
    loaded = load(path, overrides)
    loaded = replace(loaded, config=frozen.applied_to(loaded.config))
    job = job_of_config(loaded, (str(path), *overrides), folder)
    return replace(job, code=frozen.path)


def _still_waiting(folder: RunFolder, target: Target) -> Target:
    """A job that never got past its --after would otherwise start on an unfinished run."""
    job = pipeline.waiting_job(folder)
    if job is None or target.after:
        return target
    if target.queued:
        return replace(target, after=job.after, after_any=job.after_any)
    if why := pipeline.obstacle(job):
        raise UsageError(f"{folder.path} cannot start yet: {why}; finish that run first")
    return target


def _as_before(folder: RunFolder, target: Target) -> tuple[Target, Path]:
    """The last job's place and working directory, unless the options name another back end."""
    before, directory = Target(), Path.cwd()
    if attempts := read_attempts(folder):
        before = Target(ranks=attempts[-1].world_size)
        directory = Path(attempts[-1].directory)
    if jobs := read_jobs(folder):
        before = Target(submit=backend_named(jobs[-1].backend).queues, **jobs[-1].options)
        directory = Path(jobs[-1].directory)
    if not (target.names_ranks or target.queued):
        target = replace(before, wait=target.wait)
    elif target.queued and not target.sbatch_args:
        target = replace(target, sbatch_args=before.sbatch_args)
    return target, directory if directory.is_dir() else Path.cwd()
