"""A Slurm job's entries in its run folder, and what they and Slurm say of it now."""

import os
import socket
import time
from collections.abc import Sequence

import psutil

from ringleader.cluster.protocol import job_of
from ringleader.cluster.run.folder import RunFolder, write_atomically
from ringleader.cluster.run.history import read_launches
from ringleader.cluster.run.records import JobRecord
from ringleader.cluster.run.standing import seconds_spent
from ringleader.cluster.run.status import Activity
from ringleader.configs.loader import resolved_text
from ringleader.launcher.jobs import snapshot
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.slurm import commands

# In the job's log, the line before its result.
LAST_WORDS = "--- the job has ended"

_WAITING = ("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD")
_RUNNING = ("RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING")


def open_job(
    job: Job, name: str, ranks: int, sbatch_args: Sequence[str], ids: Sequence[str] = ()
) -> JobRecord:
    """Freeze the job's code and config, and record the job."""
    folder, config = job.folder, job.loaded.config
    job.make_folder()
    frozen = snapshot.freeze(config, job.directory, folder, name, job.code)
    write_atomically(folder.job_config(name), resolved_text(frozen.applied_to(config)))
    record = JobRecord(
        id=name,
        backend="slurm",
        created=time.time(),
        directory=str(job.directory),
        ranks=ranks,
        host=socket.gethostname(),
        pid=os.getpid(),
        pid_started=psutil.Process().create_time(),
        slurm_job_ids=list(ids),
        options={"sbatch_args": list(sbatch_args)},
        git_commit=frozen.contents.git_commit,
    )
    record.write(folder.job_record(name))
    return record


def seconds_used(folder: RunFolder) -> float:
    """What resources.max_total_time caps. Start-up counts, since the allocation is charged."""
    return max(seconds_spent(folder), sum(launch.seconds for launch in read_launches(folder)))


def activity(folder: RunFolder, record: JobRecord, sparing: bool = False) -> Activity:
    """`sparing`: do not trouble Slurm about a job that has said that it is over."""
    ids, ended = record.slurm_job_ids, folder.job_end(record.id).exists()
    names = [path.name for path in folder.jobs.glob("*.launch.json")]
    names = [name for name in names if job_of(name) == record.id]
    current = next((i for i in reversed(ids) if any(f".{i}-" in name for name in names)), ids[0])
    queue = None if ended and sparing else commands.queued(ids)
    if queue is None:
        return Activity("over" if ended else "unknown", current)
    for entry in queue:
        if entry.state in _RUNNING:
            return Activity("running", entry.id, entry.state, entry.reason)
    for entry in () if ended else queue:
        # A requeued job is COMPLETING for a while before it is PENDING again.
        if entry.state in (*_WAITING, "COMPLETING"):
            return Activity("pending", entry.id, entry.state, entry.reason)
    for entry in queue:
        if entry.id == current:
            return Activity("over", entry.id, entry.state, entry.reason)
    return Activity("over", current, commands.accounted_state(current))


def cancel_waiting(record: JobRecord) -> None:
    """Cancel what is queued, and leave a running job the time to save."""
    commands.cancel(record.slurm_job_ids[::-1], only_pending=True)
