"""A Slurm job's entries in its run folder, and what they and Slurm say of it now."""

import hashlib
import os
from collections.abc import Sequence
from typing import Any

from ringleader.cluster.files import write_atomically
from ringleader.cluster.protocol import job_of
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import JobRecord
from ringleader.cluster.supervision.status import Activity
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load, resolved_text
from ringleader.launcher.backends.base import launcher_activity, new_record
from ringleader.launcher.backends.slurm import commands
from ringleader.launcher.backends.slurm.events import ENDED, RUNNING
from ringleader.launcher.jobs import snapshot
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.outage import Unanswered

BACKEND = "slurm"
# In the job's log, the line before its result.
LAST_WORDS = "--- the job has ended"


def open_job(
    job: Job,
    name: str,
    ranks: int,
    sbatch_args: Sequence[str],
    ids: Sequence[str] = (),
    **more: Any,
) -> JobRecord:
    """Freeze the job's code and config, and record the job. With `ids`, this runs inside it."""
    folder, config = job.folder, job.loaded.config
    job.make_folder()
    frozen = snapshot.freeze(config, job.directory, folder, name, job.code)
    write_atomically(folder.job_config(name), resolved_text(frozen.applied_to(config)))
    elsewhere = ids and commands.clusters(sbatch_args)
    return new_record(
        job,
        name,
        BACKEND,
        ranks,
        slurm_job_ids=list(ids),
        slurm_cluster=os.environ.get("SLURM_CLUSTER_NAME") if elsewhere else None,
        # A container may have given this process another.
        uid=int(os.environ.get("SLURM_JOB_UID", os.getuid())),
        config_sha256=_checksum(folder, name),
        options={"sbatch_args": list(sbatch_args)},
        git_commit=frozen.contents.git_commit,
        **more,
    )


def damage(folder: RunFolder, name: str) -> str | None:
    """What is wrong with a job's config. One that was cut short may well load."""
    path, record = folder.job_config(name), JobRecord.read_if_whole(folder.job_record(name))
    try:
        load(path)
        if not record or record.config_sha256 in (None, _checksum(folder, name)):
            return None
        problem = "it is not what was submitted"
    except (UsageError, OSError) as error:
        problem = str(error).splitlines()[0].removeprefix(f"{path}:").strip()
    return f"{path.relative_to(folder.path)} is damaged ({problem}), so the run needs a new job"


def activity(folder: RunFolder, record: JobRecord, sparing: bool = False) -> Activity:
    if not record.slurm_job_ids:  # it is being submitted
        return launcher_activity(folder, record)
    found = _activity(folder, record, sparing)
    # A job enters the one that follows it before it ends, which may have been just now.
    newer = JobRecord.read_if_whole(folder.job_record(record.id))
    if newer and len(newer.slurm_job_ids) > len(record.slurm_job_ids):
        record.slurm_job_ids = newer.slurm_job_ids
        return activity(folder, record, sparing)
    return found


def cancel_waiting(record: JobRecord) -> None:
    """Cancel what is queued, and leave a running job the time to save."""
    commands.cancel(record, only_pending=True)


def _activity(folder: RunFolder, record: JobRecord, sparing: bool) -> Activity:
    ids, ended = record.slurm_job_ids, folder.job_end(record.id).exists()
    names = [path.name for path in folder.jobs.glob("*.launch.json")]
    names = [name for name in names if job_of(name) == record.id]
    current = next((i for i in reversed(ids) if any(f".{i}-" in name for name in names)), ids[0])
    cluster, alive = record.slurm_cluster, ids[ids.index(current) :]
    try:
        queue = None if ended and sparing else commands.queued(alive, cluster, record.uid)
    except Unanswered as error:
        return Activity("over", current) if ended else Activity.unanswered(current, str(error))
    if queue is None:
        return Activity("over" if ended else "unknown", current)
    for entry in queue:
        if entry.state in RUNNING:
            return Activity("running", entry.id, entry.state, entry.reason)
    for entry in () if ended else queue:
        if entry.state not in ENDED:
            return Activity("pending", entry.id, entry.state, entry.reason)
    for entry in queue:
        if entry.id == current:
            return Activity("over", entry.id, entry.state, entry.reason)
    return Activity("over", current, commands.accounted_state(current, cluster))


def _checksum(folder: RunFolder, name: str) -> str:
    return hashlib.sha256(folder.job_config(name).read_bytes()).hexdigest()
