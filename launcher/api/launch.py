"""Starting jobs on any back end."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run import recovery, resume_rules
from ringleader.cluster.run.checkpoint_index import CheckpointIndex
from ringleader.cluster.run.ownership import (
    refuse_foreign_results,
    refuse_if_foreign,
)
from ringleader.cluster.run.rescue import rescued_step
from ringleader.cluster.run.saved_config import refuse_foreign_config
from ringleader.cluster.supervision.status import Activity, last_outcome
from ringleader.cluster.supervision.verdict import Outcome
from ringleader.configs.errors import UsageError
from ringleader.launcher import summary
from ringleader.launcher.api.control import refuse_if_active
from ringleader.launcher.api.handle import RunHandle
from ringleader.launcher.api.preparation import Preparation
from ringleader.launcher.api.source_run import check_sources
from ringleader.launcher.backends.base import Backend
from ringleader.launcher.backends.registry import backend_for
from ringleader.launcher.jobs.job import Job, training_job
from ringleader.launcher.messages import say, tell
from ringleader.launcher.target import Target, as_overrides


def train(
    config: str | Path,
    settings: Mapping[str, object] | None = None,
    target: Target | None = None,
    run_dir: str | Path | None = None,
    fresh: bool = False,
) -> RunHandle:
    """`settings` are values by their dotted keys, such as {"train.optimizer.lr": 3e-4}."""
    target = target or Target()
    overrides = [*as_overrides(settings or {}), *target.overrides()]
    job = training_job(str(config), overrides, run_dir)
    return launch(replace(job, fresh=fresh), backend_for(target))


def launch(job: Job, backend: Backend) -> RunHandle:
    """Returns once the job is started or queued. A refusal leaves the run folder as it was."""
    check_sources([job], backend.after)
    goes_back = job.back_to is not None and job.back_to < job.folder.checkpoint_steps()[-1]
    if not (needs_work(job) or goes_back):
        newest = CheckpointIndex(job.folder).newest().manifest
        change = resume_rules.what_continues(job.loaded.config, newest)
        say(f"this run has already finished; {change} continues it")
        say(summary.result(job.folder))
        return RunHandle(job.folder, Outcome(Exit.FINISHED))
    backend.check(job)
    refuse_if_active(job.folder)  # again, since checking takes a while
    preparation = Preparation(job)
    with _undone_if_refused([preparation]):
        preparation.make()
        return RunHandle(job.folder, backend.start(job), preparation)


def launch_many(jobs: Iterable[Job], backend: Backend, limit: int) -> Iterator[list[RunHandle]]:
    """Start jobs that the back end has checked, in its groups. Wait for each before the next.

    A job whose folder refuses it is told of and passed over. Those make the last group.
    """
    group: list[Preparation] = []
    refused: list[RunHandle] = []

    def prepared() -> Iterator[Job]:
        for job in jobs:
            preparation = Preparation(job)
            try:
                if needs_work(job):  # which may have changed while the others ran
                    preparation.make()
                    group.append(preparation)
                    yield job
            except UsageError as error:
                tell(f"error: {error}")
                refused.append(RunHandle(job.folder, Outcome(Exit.USAGE)))

    with _undone_if_refused(group):
        for started in backend.start_many(prepared(), limit):
            yield [RunHandle(x.job.folder, x, made) for x, made in zip(started, group, strict=True)]
            group.clear()
    yield refused


@contextmanager
def _undone_if_refused(preparations: list[Preparation]) -> Iterator[None]:
    try:
        yield
    except UsageError:
        for preparation in reversed(preparations):
            preparation.undo()
        raise


def needs_work(job: Job) -> bool:
    """False for a finished run. Raises UsageError if the job may not have the folder."""
    folder, config = job.folder, job.loaded.config
    _refuse_unless_utf_8(job.directory, folder.path)
    refuse_if_foreign(folder)
    refuse_if_active(folder)
    if (job.fresh and folder.is_run()) or not (job.trains or job.is_command):
        return True
    resume_rules.refuse_other_mathematics(folder, config, job.amend_at)
    refuse_foreign_config(folder, config)
    if job.is_command:
        return True
    refuse_foreign_results(folder, config)
    if rescued_step(folder) is None:
        recovery.refuse_if_none_whole(folder, CheckpointIndex(folder).newest())
    if not resume_rules.is_complete(folder, config):
        return True
    if last_outcome(folder, Activity("over")).exit != Exit.FINISHED:
        return True  # a later job came to nothing, and has the last word until another one ends
    if warning := resume_rules.source_warning(folder, config):
        tell(warning)
    return False


def _refuse_unless_utf_8(*paths: Path) -> None:
    for path in paths:
        try:
            str(path).encode()
        except UnicodeEncodeError:
            shown = os.fsencode(path).decode(errors="backslashreplace")
            raise UsageError(
                f"the name {shown} is not UTF-8, which a run's records and TensorFlow need; "
                "rename it, or work in another folder"
            ) from None
