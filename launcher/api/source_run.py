"""The run that a job's `init_from` names, which may be training still, or again."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_attempts, read_jobs
from ringleader.cluster.supervision import pipeline
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import expand_path
from ringleader.launcher.api import control
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.messages import tell
from ringleader.launcher.summary import short


def check_sources(jobs: Iterable[Job], after: Sequence[str]) -> None:
    """`init_from` is read once, so waiting does nothing for a run that has begun."""
    awaited = pipeline.unfinished(after) | {Path(path).resolve() for path in after}
    unawaited: set[Path] = set()
    for job in jobs:
        if not (source := _source(job)):
            continue
        has_begun = not job.fresh and job.folder.checkpoint_steps()
        run = next((RunFolder(x) for x in awaited if source.is_relative_to(x)), None)
        if run and has_begun and _has_gone_on(run, job.folder):
            raise UsageError(
                f"{short(job.folder.path)} began from weights that {short(run.path)} had before "
                "its latest training; start over with --fresh or in another --run-dir, or leave "
                "out --after to keep that beginning"
            )
        if not (run or has_begun):
            unawaited.add(source)
    for run in filter(_is_at_work, map(RunFolder, sorted(unawaited))):
        tell(
            f"warning: {short(run.path)} has not ended, so init_from takes what it has saved "
            "so far; with --after, a Slurm job waits for it"
        )


def _source(job: Job) -> Path | None:
    with suppress(KeyError):  # a variable that only the job has
        if job.trains and (source := job.loaded.config.init_from):
            return (job.directory / expand_path(source.path)).resolve()
    return None


def _has_gone_on(earlier: RunFolder, later: RunFolder) -> bool:
    """Since the later run last took weights from it."""
    attempts = read_attempts(later)
    began = [x.started for x in attempts if x.first_step == attempts[0].first_step]
    times = [x.created for x in read_jobs(earlier)] + [x.updated for x in read_attempts(earlier)]
    return _is_at_work(earlier) or any(time > start for start in began[-1:] for time in times)


def _is_at_work(folder: RunFolder) -> bool:
    with suppress(UsageError, OSError):  # it may be a file, or somebody else's run
        return bool(pipeline.open_job(folder)) and control.is_active(folder)
    return False
