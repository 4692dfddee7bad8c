"""`--after` inside a job: whether it may start, and what its end means for those that wait."""

from dataclasses import replace

from ringleader.cluster.protocol import Exit, job_of
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_jobs
from ringleader.cluster.run.records import JobRecord
from ringleader.cluster.supervision import pipeline
from ringleader.cluster.supervision.verdict import Outcome
from ringleader.launcher.backends.slurm.continuation.handover import Handover
from ringleader.launcher.backends.slurm.continuation.script_call import ScriptAnswer, ScriptCall
from ringleader.launcher.backends.slurm.dependencies import open_ids, repointed
from ringleader.launcher.messages import tell


class Gate:
    """For a job that has not yet started any ranks."""

    def __init__(self, call: ScriptCall, folder: RunFolder, handover: Handover) -> None:
        self._call, self._handover = call, handover
        self._path = folder.job_record(job_of(call.launch))
        self._job = job = JobRecord.read_if_whole(self._path)
        self._open = open_ids(job) if job else {}
        self._known = set(job.waited_for if job else ())
        # A run got a new job and could not tell this one, or was resumed while this one was queued.
        self._going_on = [run for run, ids in self._open.items() if set(ids) - self._known]

    def gave_way(self, slurm_job: str) -> bool:
        """Whether that job of this run ended on purpose, for this one to wait in its place."""
        return slurm_job in self._known

    def wait_again(self) -> ScriptAnswer | None:
        """Gives the allocation back if a run before it goes on, and another can be had."""
        job, handover = self._job, self._handover
        if job is None or not (self._going_on or self._call.replies):
            return None
        if step := handover.step:
            return handover.attempt(step)
        if not handover.is_arranged:
            return None
        ids = [one for some in self._open.values() for one in some]
        job.waited_for = sorted({*self._known, *ids, *[self._call.id] * (not handover.requeued)})
        job.write(self._path)
        tell(
            f"job {self._call.id} started before the runs that it waits for had ended; it waits on"
        )
        answer = handover.completed(ScriptAnswer(Exit.INTERRUPTED))
        return replace(answer, updates=(*repointed(job), *answer.updates))

    def obstacle(self) -> str | None:
        """Why the job must end, given that it cannot wait."""
        if self._job is None:
            damaged = f"{self._path.name} is damaged, so it is not known whether it may start"
            return damaged if self._call.after_runs else None
        for run in self._going_on:
            fate = "went on in a new job, and this one could not be queued again"
            return f"it {pipeline.waited_for(self._job, run, fate)}"
        return pipeline.obstacle(self._job)


def call_off(folder: RunFolder, job: str, outcome: Outcome) -> list[str]:
    """The Slurm jobs that have waited in vain for this job, which ends so."""
    if outcome.exit == Exit.FINISHED or [x.id for x in read_jobs(folder)[-1:]] != [job]:
        return []
    followers = pipeline.call_off(folder, pipeline.fate_of(outcome))
    if ids := [one for follower in followers for one in reversed(follower.slurm_job_ids)]:
        tell(f"cancelling the jobs that waited for this run: {', '.join(ids)}")
    return ids
