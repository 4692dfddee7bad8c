"""How a job gets its next allocation: a chain's next job, a requeue, or failing that a new job."""

from dataclasses import replace

from ringleader.cluster.protocol import job_of
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_jobs
from ringleader.cluster.run.records import JobRecord
from ringleader.cluster.supervision.pipeline import followers
from ringleader.launcher.backends.slurm.commands import Submitted
from ringleader.launcher.backends.slurm.continuation.allocation import Allocation
from ringleader.launcher.backends.slurm.continuation.script_call import (
    Reply,
    ScriptAnswer,
    ScriptCall,
    Step,
)
from ringleader.launcher.backends.slurm.dependencies import repointed
from ringleader.launcher.backends.slurm.events import JobView
from ringleader.launcher.messages import tell
from ringleader.launcher.outage import is_no_answer

_REQUEUES = (Step.REQUEUE, Step.REQUEUE_ENDING)


class Handover:
    def __init__(
        self, call: ScriptCall, folder: RunFolder, seen: JobView, allocation: Allocation
    ) -> None:
        self._call, self._folder, self._seen, self._allocation = call, folder, seen, allocation
        self._path = folder.job_record(job_of(call.launch))
        self._record = JobRecord.read_if_whole(self._path)
        self._ids = self._record.slurm_job_ids if self._record else []
        self._enter_jobs()
        place = self._ids.index(call.id) if call.id in self._ids else len(self._ids)
        self.earlier, self.later = self._ids[:place], tuple(self._ids[place + 1 :])

    @property
    def is_duplicate(self) -> bool:
        """Of a job that was submitted twice, since sbatch got no answer the first time."""
        return self._call.protocol > 1 and bool(self._ids) and self._call.id not in self._ids

    @property
    def requeued(self) -> bool:
        if self._seen.requeued or self._accepted(Step.REQUEUE_ENDING):
            return True
        # Slurm accepts this one for a job that is ending too, and does nothing.
        return self._accepted(Step.REQUEUE) and not self._seen.ending

    @property
    def is_arranged(self) -> bool:
        return self.requeued or bool(self.later) or self._accepted(Step.SUBMIT)

    @property
    def is_unanswered(self) -> bool:
        """Whether it is not known what Slurm does with the job."""
        replies = self._call.replies
        gave_up = self._call.impatient and bool(replies) and _is_silence(replies[-1])
        return gave_up or not self._seen.answered

    @property
    def step(self) -> Step | None:
        """What is left to try."""
        call, seen = self._call, self._seen
        if self.is_arranged or call.continuation != "requeue" or not seen.may_continue:
            return None
        if call.terminated_unseen or (self.is_unanswered and call.impatient):
            return None
        if not self._refusal(*_REQUEUES):
            return Step.REQUEUE_ENDING if seen.ending else Step.REQUEUE
        return None if self._refusal(Step.SUBMIT) else Step.SUBMIT

    @property
    def obstacle(self) -> str | None:
        """Why no job follows, if one was asked for."""
        requeue, submit = self._refusal(*_REQUEUES), self._refusal(Step.SUBMIT)
        if requeue and submit:
            return f"Slurm refused to requeue the job ({requeue}), and a new job too ({submit})"
        return None

    def attempt(self, step: Step) -> ScriptAnswer:
        """For a script of protocol 2."""
        job, options = self._call.id, []
        if self._record and self._record.slurm_cluster:
            options.append(f"--clusters={self._record.slurm_cluster}")
        if self._allocation.outlives_reservation(self._call.margin):
            options.append("--reservation=")
        commands = {
            Step.REQUEUE: f"scontrol requeue Incomplete {job}",
            Step.REQUEUE_ENDING: f"scontrol requeue {job}",
            Step.SUBMIT: " ".join(["submit_again", *options]),
        }
        return ScriptAnswer(step=(step, commands[step]))

    def completed(self, answer: ScriptAnswer) -> ScriptAnswer:
        """With what the waiting jobs need, and no mail from this one."""
        call = self._call
        if self._accepted(Step.SUBMIT):  # or the runs that wait for this one start at its job's end
            updates = [x for _, job in followers(self._folder) for x in repointed(job)]
            answer = replace(answer, updates=(*answer.updates, *updates))
        if self._allocation.outlives_reservation(call.margin):  # Slurm would hold them for good
            if call.moment != "terminated":
                tell("the job's reservation is ending, so it goes on outside it")
            if self._allocation.lost_reservation:
                answer = replace(answer, release=self.later)
            else:
                waiting = (call.id,) * self.requeued + self.later
                updates = [(one, "ReservationName=") for one in waiting]
                answer = replace(answer, updates=(*answer.updates, *updates))
        return self.with_mail(answer, False)

    def with_mail(self, answer: ScriptAnswer, wanted: bool) -> ScriptAnswer:
        """Slurm cannot tell a run's end from a job's, so it is told whether to write."""
        if not (types := self._call.mail):
            return answer
        update = (self._call.id, f"MailType={types if wanted else 'NONE'}")
        return replace(answer, updates=(*answer.updates, update))

    @property
    def outlasts_a_loss(self) -> bool:
        """Whether a job would follow even if this script were killed."""
        requeues = self._call.continuation == "requeue" and self._allocation.may_requeue
        return requeues or bool(self.later)

    def _enter_jobs(self) -> None:
        """The job that this one has submitted, or this one, if the one before it could not."""
        call, record = self._call, self._record
        if record is None:
            return
        new = []
        if call.id not in self._ids and self._ids[-1:] == [call.after]:
            new = [call.id] if read_jobs(self._folder)[-1].id == record.id else []
        for reply in call.replies:
            job = Submitted.parse(reply.text) if reply[:2] == (Step.SUBMIT, 0) else None
            if job and (name := job.id + "".join(call.id.partition("_")[1:])) not in self._ids:
                refusal = self._refusal(*_REQUEUES)
                tell(f"Slurm refused to requeue the job ({refusal}); job {name} follows it")
                new.append(name)
        if new:
            self._ids.extend(new)
            record.write(self._path)

    def _accepted(self, step: Step) -> bool:
        return any(reply[:2] == (step, 0) for reply in self._call.replies)

    def _refusal(self, *steps: Step) -> str | None:
        for reply in self._call.replies:
            if reply.step in steps and reply.code and not _is_silence(reply):
                return "; ".join(reply.text.splitlines()) or f"exit code {reply.code}"
        return None


def _is_silence(reply: Reply) -> bool:
    return bool(reply.code) and is_no_answer(reply.text)
