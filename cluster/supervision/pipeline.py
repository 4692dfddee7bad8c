"""Runs that wait for other runs, as their folders tell it.

A job's record names the runs that it waits for, and each of those lists it among its followers.
The list only saves time in the queue: whether a job may start is asked of the folders at its start.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ringleader.cluster.files import write_atomically
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run import lease
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_jobs, read_launches
from ringleader.cluster.run.records import JobRecord
from ringleader.cluster.run.stop_requests import request_stop, stop_reason
from ringleader.cluster.supervision.status import Activity, last_outcome
from ringleader.cluster.supervision.verdict import Outcome
from ringleader.configs.errors import UsageError


def open_job(folder: RunFolder) -> JobRecord | None:
    """The run's newest job, unless it has said that it is over. It may have been killed."""
    jobs = read_jobs(folder)
    return jobs[-1] if jobs and not folder.job_end(jobs[-1].id).exists() else None


def waiting_job(folder: RunFolder) -> JobRecord | None:
    """The run's newest job, if it was to wait for other runs and has never started."""
    for job in read_jobs(folder)[-1:]:
        if job.after and not read_launches(folder, job.id):
            return job
    return None


def unfinished(paths: Iterable[str]) -> set[Path]:
    """Those of the runs that are yet to end, and those that they in turn wait for."""
    found, folders = set(), list(map(RunFolder.at, paths))
    for folder in folders:
        if (path := folder.path.resolve()) not in found and (job := open_job(folder)):
            found.add(path)
            folders += map(RunFolder.at, job.after)
    return found


def waits_for(folder: RunFolder) -> set[Path]:
    """The runs at which its job has yet to look, and those that they in turn wait for."""
    found: set[Path] = set()
    folders = [folder]
    for one in folders:
        job = open_job(one) and waiting_job(one)
        new = {Path(path).resolve() for path in job.after} - found if job else set()
        found |= new
        folders += map(RunFolder, new)
    return found


def enlist(follower: RunFolder, earlier: RunFolder) -> None:
    name = hashlib.sha256(os.fsencode(follower.path)).hexdigest()[:16]
    with suppress(OSError):  # it may be somebody else's run
        write_atomically(earlier.followers / name, str(follower.path))


def followers(folder: RunFolder) -> Iterator[tuple[RunFolder, JobRecord]]:
    """The runs that still wait for this one, each with its job."""
    for entry in sorted(folder.followers.glob("[0-9a-f]*")):
        with suppress(OSError, ValueError, UsageError):  # this run must end whatever became of them
            follower = RunFolder.at(entry.read_text("utf-8"))
            job = waiting_job(follower)
            awaited = [Path(path).resolve() for path in job.after] if job else []
            if job and folder.path.resolve() in awaited and not stop_reason(follower, job.id):
                yield follower, job


def call_off(folder: RunFolder, fate: str) -> list[JobRecord]:
    """Stop the runs that needed this one to finish, and theirs. Returns their jobs, last first."""
    jobs = []
    for follower, job in followers(folder):
        if not job.after_any:
            its_fate = waited_for(job, folder, fate)
            with suppress(OSError):
                request_stop(follower, job.id, f"it {its_fate}")
                jobs += [*call_off(follower, its_fate), job]
    return jobs


def obstacle(job: JobRecord) -> str | None:
    """Why the job may not start, given that the runs before it have ended."""
    for folder in [] if job.after_any else map(RunFolder.at, job.after):
        if fate := shortfall(folder):
            return f"it {waited_for(job, folder, fate)}"
    return None


def shortfall(folder: RunFolder) -> str | None:
    """What a run that is taken to have ended did instead of finishing."""
    if not folder.is_run():
        return "is gone"
    outcome = last_outcome(folder, Activity("over"))
    if outcome.exit == Exit.FINISHED:
        return None
    return "is running again" if lease.owner(folder) else fate_of(outcome)


def fate_of(outcome: Outcome) -> str:
    if outcome.failure:
        return "never started" if outcome.failure.kind == "launch" else "failed"
    return "was stopped" + (f" ({outcome.stop_reason})" if outcome.stop_reason else "")


def waited_for(job: JobRecord, earlier: RunFolder, fate: str) -> str:
    """The run is named as from where the job was submitted."""
    path = earlier.path
    name = path.relative_to(job.directory) if path.is_relative_to(job.directory) else path
    return f"waited for {name}, which {fate}"
