"""Starting, asking about and stopping a run, on either back end."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from ringleader.cluster.guard.requests import request_stop
from ringleader.cluster.protocol import Exit, job_of
from ringleader.cluster.run import checkpoints, lease, standing
from ringleader.cluster.run.folder import RunFolder, unused
from ringleader.cluster.run.history import read_jobs, read_launches
from ringleader.cluster.run.ownership import (
    discard_if_unused,
    refuse_foreign_config,
    refuse_foreign_results,
    refuse_if_foreign,
    without_empty_parents,
)
from ringleader.cluster.run.records import RunRecord
from ringleader.cluster.run.status import Activity, read_status
from ringleader.configs.errors import UsageError
from ringleader.launcher import summary
from ringleader.launcher.console import say, tell
from ringleader.launcher.jobs import snapshot
from ringleader.launcher.jobs.job import Backend, Job
from ringleader.launcher.local import backend as local
from ringleader.launcher.slurm import entries


def launch(
    job: Job,
    backend: Backend,
    fresh: bool = False,
    dry_run: bool = False,
    back_to: int | None = None,
) -> Exit:
    """`back_to` is a checkpoint's step; the later ones are set aside."""
    folder, job = job.folder, replace(job, fresh=fresh)
    if dry_run:
        say(backend.render(job).rstrip("\n"))
        if fresh and folder.is_run():
            tell(
                "warning: what is printed resumes the old run; --fresh acts only without --dry-run"
            )
        return Exit.FINISHED
    goes_back = back_to is not None and back_to < folder.checkpoint_steps()[-1]
    if not (needs_work(job, fresh) or goes_back):
        say("this run has already finished; a longer train.length continues it")
        say(summary.result(folder))
        return Exit.FINISHED
    backend.check(job)
    refuse_if_active(folder)  # again, since checking takes a while

    with without_empty_parents(folder.path):
        is_new = not folder.path.exists()
        later = None if back_to is None else _go_back(folder, back_to)
        old = prepare(job, fresh)
        attempts = _attempts(folder)
        code = Exit.FAILED
        try:
            code = backend.start(job)
        except UsageError:
            code = Exit.USAGE
            raise
        finally:
            # Some mistakes show only to the task or to sbatch. They too leave all as it was.
            refused = code == Exit.USAGE and lease.owner(folder) is None
            if refused and later and _attempts(folder) == attempts:
                checkpoints.take_back(folder, later)
                say("the later checkpoints are back in their place")
            elif refused and (is_new or old):
                _leave_no_trace(job, old)
    return code


def needs_work(job: Job, fresh: bool = False) -> bool:
    """False for a finished run. Raises UsageError if the job may not have the folder."""
    folder, config = job.folder, job.loaded.config
    refuse_if_foreign(folder)
    refuse_if_active(folder)
    if (fresh and folder.is_run()) or not (job.trains or job.is_command):
        return True
    standing.refuse_other_mathematics(folder, config)
    refuse_foreign_config(folder, config)
    if job.is_command:
        return True
    refuse_foreign_results(folder, config)
    if not standing.is_complete(folder, config):
        return True
    if warning := standing.source_warning(folder, config):
        tell(warning)
    return False


def prepare(job: Job, fresh: bool = False) -> RunFolder | None:
    """Make the job's folder without starting it. Returns the run that `fresh` set aside."""
    old = _set_aside(job.folder) if fresh and job.folder.is_run() else None
    job.make_folder()
    snapshot.make_current(job.folder, job.code)
    return old


def activity(folder: RunFolder, sparing: bool = False) -> Activity:
    """The back end's word on the run's newest job."""
    jobs = read_jobs(folder)
    if jobs and jobs[-1].slurm_job_ids:
        return entries.activity(folder, jobs[-1], sparing)
    return local.activity(folder, jobs[-1]) if jobs else Activity("unknown")


def status(folder: RunFolder, sparing: bool = False) -> dict[str, Any]:
    """`sparing` is for lists of many runs: Slurm is asked only about jobs that may be alive."""
    return read_status(folder, activity(folder, sparing))


def is_active(folder: RunFolder) -> bool:
    return bool(lease.owner(folder)) or activity(folder).state in ("pending", "running")


def refuse_if_active(folder: RunFolder) -> None:
    now = activity(folder)
    if now.state in ("pending", "running") and now.job_id:
        raise UsageError(
            f"{folder.path} already has Slurm job {now.job_id}, which is {now.state}; end that "
            "with `ringleader stop`, or choose another --run-dir"
        )
    if owner := lease.owner(folder):
        raise owner.refusal(folder)
    if now.state == "pending":
        raise UsageError(f"{folder.path} is in use by another job; `ringleader stop` ends that")


def stop(folder: RunFolder, wait: bool = True) -> None:
    if not is_active(folder):
        say(f"nothing to stop: this run is {status(folder)['state']}")
        return
    names = {job.id for job in read_jobs(folder)[-1:]}
    if owner := lease.owner(folder):
        names.add(job_of(owner.launch))
    for name in names:
        request_stop(folder, name, "ringleader stop")
    say("asked the job to save and stop")
    queued = [job for job in read_jobs(folder)[-1:] if job.slurm_job_ids]
    while True:
        for job in queued:  # each time, since Slurm may be requeueing it just now
            entries.cancel_waiting(job)
        if not (wait and is_active(folder)):
            break
        time.sleep(1.0 if queued else 0.2)
    if wait:
        now = status(folder)
        say(f"{now['state']} at step {now['step']}")


def _attempts(folder: RunFolder) -> int:
    run = RunRecord.read(folder.record)
    return len(run.attempts) if run else 0


def _leave_no_trace(job: Job, old: RunFolder | None) -> None:
    """Of a refused job that made its folder. Whatever a command has printed may be a result."""
    folder = job.folder
    ran = job.is_command and any(launch.ranks for launch in read_launches(folder))
    if not ran and len(read_jobs(folder)) <= 1 and discard_if_unused(folder) and old:
        old.path.rename(folder.path)
        say("the old run is back in its place")


def _go_back(folder: RunFolder, step: int) -> Path | None:
    with lease.Lease(folder, "resume.0"):
        checkpoints.verify(folder.checkpoint(step))
        if not (later := [other for other in folder.checkpoint_steps() if other > step]):
            return None
        place = checkpoints.set_aside(folder, later, f"after-step-{step}")
    say(f"back at step {step}; the later checkpoints and rows are kept in {summary.short(place)}")
    return place


def _set_aside(folder: RunFolder) -> RunFolder:
    name = f"{folder.path.name}.old-{time.strftime('%Y%m%d-%H%M%S')}"
    old = RunFolder(unused(folder.path.with_name(name)))
    if Path.cwd().is_relative_to(folder.path.resolve()):
        raise UsageError(f"--fresh would move {folder.path}, which is the working directory")
    folder.path.rename(old.path)
    say(f"the old run is now {summary.short(old.path)}")
    return old
