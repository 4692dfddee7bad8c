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
from ringleader.launcher.backends.registry import backend_named
from ringleader.launcher.messages import say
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
    return bool(_owner(folder)) or activity(folder).state in ("pending", "running")


def refuse_if_active(folder: RunFolder) -> None:
    now = activity(folder)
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
    if not is_active(folder):
        say(f"nothing to stop: this run is {status(folder)['state']}")
        return
    newest = read_jobs(folder)[-1:]
    names = {job.id for job in newest}
    if owner := _owner(folder):
        names.add(job_of(owner.launch))
    for name in names:
        request_stop(folder, name, "ringleader stop")
    say("asked the job to save and stop")
    pause = 1.0 if any(backend_named(job.backend).queues for job in newest) else 0.2
    while True:
        for job in newest:  # each time, since a scheduler may be requeueing it just now
            withdraw(job)
        if not (wait and is_active(folder)):
            break
        time.sleep(pause)
    if wait:
        now = status(folder)
        say(f"{now['state']} at {position(now['step'], now['fit'])}")


def _owner(folder: RunFolder) -> lease.Owner | None:
    with suppress(UsageError):  # --fresh must get past a record that cannot be read
        _, folder = latest_fit(folder)
    return lease.owner(folder)
