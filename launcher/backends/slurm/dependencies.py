"""`--after`: the Slurm jobs that stand for the runs which a job waits for.

The dependency is always `afterany`, and the run folders decide the rest. A job's exit code says
little about its run: one that hands over to another job fails, and `afterok` then fails for good.
A requeue satisfies no dependency, and a job that Slurm has forgotten satisfies `afterany`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from ringleader.cluster.run import lease
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_jobs
from ringleader.cluster.run.records import JobRecord
from ringleader.cluster.run.stop_requests import stop_reason
from ringleader.cluster.supervision import pipeline
from ringleader.cluster.supervision.status import Activity
from ringleader.configs.errors import UsageError
from ringleader.launcher.backends.base import launcher_activity
from ringleader.launcher.backends.polling import shared_answers, sharing_answers
from ringleader.launcher.backends.slurm import entries
from ringleader.launcher.summary import program, short


@dataclass(frozen=True)
class Awaited:
    """The runs that a new job is to wait for, as they stand now."""

    runs: list[RunFolder] = field(default_factory=list)
    after_any: bool = False
    live: dict[RunFolder, JobRecord] = field(default_factory=dict)  # those that Slurm still has
    known_ids: list[str] = field(default_factory=list)  # with those of the runs that have ended

    @classmethod
    def of(cls, paths: Sequence[str], after_any: bool) -> Self:
        """Raises UsageError for a run that Slurm cannot wait for, or that will not finish."""
        runs, live, known = list(dict.fromkeys(map(_existing, paths))), {}, []
        with sharing_answers(shared_answers()):
            for run in runs:
                job = pipeline.open_job(run)
                if job and _is_with_slurm(run, job):
                    live[run] = job
                    fate = stop_reason(run, job.id) and "is being stopped"
                elif lease.owner(run) or (job and _is_local(run, job)):
                    raise UsageError(
                        f"--after {short(run.path)}: that run is not a Slurm job, so Slurm cannot "
                        "wait for it; submit this one once it has finished"
                    )
                else:
                    fate = pipeline.shortfall(run)
                if fate and not after_any:
                    raise UsageError(
                        f"--after {short(run.path)}: that run {fate}, so this one would never "
                        f"start; `{program('ringleader')} resume {short(run.path)}` first"
                    )
                known += job.slurm_job_ids if job else []
        return cls(runs, after_any, live, known)

    @property
    def job_ids(self) -> list[str]:
        return [one for job in self.live.values() for one in job.slurm_job_ids]

    @property
    def cluster(self) -> str:
        """Where the job must go, if --clusters leaves a choice."""
        return next(filter(None, (job.slurm_cluster for job in self.live.values())), "")

    def refuse_conflicts(self, folders: Sequence[RunFolder], options: Mapping[str, str]) -> None:
        """With the new jobs' own folders, and their options for sbatch."""
        own = {folder.path.resolve() for folder in folders}
        for run in self.runs:
            if run.path.resolve() in own:
                raise UsageError(f"--after {short(run.path)}: a run cannot wait for itself")
        if (self.runs or self.after_any) and "--dependency" in options:
            raise UsageError("--after sets the job's --dependency; leave out one of the two")
        for run, job in self.live.items():
            for path in own & pipeline.waits_for(run):
                raise UsageError(
                    f"--after {short(run.path)}: that run comes after {short(path)}, so each would "
                    "wait for the other; submit this one once that has started"
                )
            allowed = {self.cluster} & {*options.get("--clusters", "").split(",")}
            if job.slurm_cluster not in (None, *allowed):
                theirs = f"--clusters={job.slurm_cluster}" if job.slurm_cluster else "no --clusters"
                raise UsageError(
                    f"--after {short(run.path)}: a job can wait only for one on its own cluster; "
                    f"submit this one with {theirs} for sbatch"
                )


def after_any(ids: Sequence[str]) -> str:
    return f"afterany:{':'.join(ids)}"


def open_ids(job: JobRecord) -> dict[RunFolder, list[str]]:
    """The Slurm jobs of each run before this job that has not said that it is over."""
    jobs = {run: pipeline.open_job(run) for run in map(RunFolder.at, job.after)}
    return {run: other.slurm_job_ids for run, other in jobs.items() if other}


def repointed(job: JobRecord) -> list[tuple[str, str]]:
    """The update that has a waiting job start after the present jobs of the runs before it."""
    passed = [one for one in job.slurm_job_ids if one in job.waited_for]
    ids = [*(one for some in open_ids(job).values() for one in some), *passed]
    waiting = [one for one in job.slurm_job_ids if one not in passed][:1]
    return [(one, f"Dependency={after_any(ids)}") for one in waiting if ids]


def activity(folder: RunFolder, record: JobRecord, sparing: bool = False) -> Activity:
    """The job's, with the runs that it waits for, or why it will end as soon as it starts."""
    now = entries.activity(folder, record, sparing)
    if sparing or now.state != "pending" or not (record.after and pipeline.waiting_job(folder)):
        return now
    with sharing_answers(shared_answers()):
        runs = [RunFolder.at(path) for path in record.after]
        live = [x for x in runs if any(_is_with_slurm(x, job) for job in read_jobs(x)[-1:])]
    ended = record.model_copy(update={"after": [str(x.path) for x in runs if x not in live]})
    why = pipeline.obstacle(ended)
    warning = why and f"this job will end as soon as it starts: {why}"
    return replace(now, waits_for=tuple(str(run.path) for run in live), warning=warning)


def _existing(path: str) -> RunFolder:
    try:
        return RunFolder.existing(path)
    except UsageError as error:
        raise UsageError(f"--after takes the folder of a run that was submitted: {error}") from None


def _is_with_slurm(run: RunFolder, job: JobRecord) -> bool:
    """Also while Slurm does not answer."""
    return bool(job.slurm_job_ids) and entries.activity(run, job, sparing=True).state != "over"


def _is_local(run: RunFolder, job: JobRecord) -> bool:
    return not job.slurm_job_ids and launcher_activity(run, job).may_be_alive
