"""A Slurm job's entries in its run folder, and what they and Slurm say of it now."""

from collections.abc import Sequence

from ringleader.cluster.files import write_atomically
from ringleader.cluster.protocol import job_of
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import JobRecord
from ringleader.cluster.supervision.status import Activity
from ringleader.configs.loader import resolved_text
from ringleader.launcher.backends.base import launcher_activity, new_record
from ringleader.launcher.backends.slurm import commands
from ringleader.launcher.jobs import snapshot
from ringleader.launcher.jobs.job import Job

BACKEND = "slurm"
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
    return new_record(
        job,
        name,
        BACKEND,
        ranks,
        slurm_job_ids=list(ids),
        options={"sbatch_args": list(sbatch_args)},
        git_commit=frozen.contents.git_commit,
    )


def activity(folder: RunFolder, record: JobRecord, sparing: bool = False) -> Activity:
    if not record.slurm_job_ids:  # it is being submitted
        return launcher_activity(folder, record)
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
