"""Asking about a run and stopping it, from its folder alone."""

import time
from contextlib import suppress
from typing import Any

from ringleader.cluster.protocol import job_of
from ringleader.cluster.run import lease
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import latest_fit, read_jobs
from ringleader.cluster.run.records import JobRecord
from ringleader.cluster.run.stop_requests import request_stop
from ringleader.cluster.supervision.status import Activity, read_status
from ringleader.configs.errors import UsageError
from ringleader.launcher.backends.followers import cancel_followers
from ringleader.launcher.backends.polling import FILE_SECONDS, Pace
from ringleader.launcher.backends.registry import backend_named
from ringleader.launcher.messages import say, tell
from ringleader.launcher.summary import position


def activity(folder: RunFolder, sparing: bool = False) -> Activity:
    """The back end's word on the run's newest job."""
    for job in read_jobs(folder)[-1:]:
        return backend_named(job.backend).query(folder, job, sparing)
    return Activity("unknown")


def status(folder: RunFolder, sparing: bool = False) -> dict[str, Any]:
    """`sparing` is for lists of runs: a scheduler is asked only about jobs that may be alive."""
    return read_status(folder, activity(folder, sparing))


def is_active(folder: RunFolder) -> bool:
    """Also while a scheduler that may hold its job does not answer."""
    return bool(_owner(folder)) or activity(folder).may_be_alive


class Watch:
    """Tells, as often as one likes, whether a run is active, and seldom asks its scheduler."""

    def __init__(self, folder: RunFolder, withdraws: bool = False) -> None:
        """`withdraws`: cancel the job whenever it is found waiting, as after a requeue."""
        self._folder, self._withdraws = folder, withdraws
        self._jobs = read_jobs(folder)[-1:]
        self.queues = any(backend_named(job.backend).queues for job in self._jobs)
        self._pace, self._ended = Pace(), False
        self._activity = Activity("unknown")

    def is_active(self) -> bool:
        if _owner(self._folder):
            self._pace.quicken()
            return True
        if not self._ended and any(self._folder.job_end(job.id).exists() for job in self._jobs):
            self._ended = True
            self._pace.quicken()
        if self._pace.is_due() or not self.queues:
            before, self._activity = self._activity, activity(self._folder)
            if self._activity.state == "unanswered" != before.state:
                tell(f"Slurm does not answer ({self._activity.slurm_reason}); still waiting")
            if self._withdraws and self._activity.state == "pending":
                withdraw(read_jobs(self._folder)[-1])
        return self._activity.may_be_alive

    def pause(self, at_most: float = FILE_SECONDS) -> None:
        time.sleep(min(at_most, FILE_SECONDS if self.queues else 0.2))


def refuse_if_unanswered(folder: RunFolder) -> Activity:
    now = activity(folder)
    if now.state == "unanswered":
        raise UsageError(
            f"Slurm does not answer ({now.slurm_reason}), so its job {now.job_id} may still have "
            f"{folder.path}; try again later. If you know that the job is over, create the file "
            f"{folder.job_end(read_jobs(folder)[-1].id)}"
        )
    return now


def refuse_if_active(folder: RunFolder) -> None:
    now = refuse_if_unanswered(folder)
    if now.state in ("pending", "running") and now.job_id:
        raise UsageError(
            f"{folder.path} already has Slurm job {now.job_id}, which is {now.state}; end that "
            "with `ringleader stop`, or choose another --run-dir"
        )
    if owner := _owner(folder):
        raise owner.refusal(folder)
    if now.state == "pending":
        raise UsageError(f"{folder.path} is in use by another job; `ringleader stop` ends that")


def withdraw(job: JobRecord) -> None:
    backend_named(job.backend).cancel(job)


def stop(folder: RunFolder, wait: bool = True) -> None:
    owner, before = _owner(folder), activity(folder)
    if not (owner or before.may_be_alive):
        say(f"nothing to stop: this run is {read_status(folder, before)['state']}")
        return
    newest = read_jobs(folder)[-1:]
    for name in {job.id for job in newest} | ({job_of(owner.launch)} if owner else set()):
        request_stop(folder, name, "ringleader stop")
    say("asked the job to save and stop")
    cancel_followers(folder, "ringleader stop")
    if before.state == "unanswered":
        say("Slurm does not answer; if the job is queued, it will end as soon as it starts")
    else:
        for job in newest:
            withdraw(job)
    watch = Watch(folder, withdraws=True)
    while wait and watch.is_active():
        watch.pause()
    if wait:
        now = status(folder)
        say(f"{now['state']} at {position(now['step'], now['fit'])}")


def _owner(folder: RunFolder) -> lease.Owner | None:
    with suppress(UsageError):  # --fresh must get past a record that cannot be read
        _, folder = latest_fit(folder)
    return lease.owner(folder)
