"""Slurm's part around the restart policy: a job's records, and its batch script's next step.

It may run inside a container that has no Slurm commands, so the script tells it what squeue says
and carries out the answer.
"""

import math
import os
import socket
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ringleader.cluster.protocol import Exit, job_of
from ringleader.cluster.run import lease
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import Launch, note_beginning, read_launch, read_launches
from ringleader.cluster.run.ownership import refuse_if_foreign
from ringleader.cluster.run.records import JobRecord, LaunchRecord, SchedulerEvent
from ringleader.cluster.run.resume_rules import is_complete, refuse_other_mathematics
from ringleader.cluster.run.stop_requests import request_stop, stop_reason
from ringleader.cluster.supervision.budget import seconds_left
from ringleader.cluster.supervision.failing_hosts import failing_hosts
from ringleader.cluster.supervision.restart import Decision, Next, Scheduler, next_action
from ringleader.cluster.supervision.summaries import write_summary
from ringleader.cluster.supervision.verdict import Outcome, outcome_of
from ringleader.configs.errors import UsageError
from ringleader.launcher.backends.slurm import entries
from ringleader.launcher.backends.slurm.allocation import Allocation, Exclusion
from ringleader.launcher.backends.slurm.events import JobView
from ringleader.launcher.backends.slurm.request import shortest_job
from ringleader.launcher.backends.slurm.script_call import ScriptAnswer, ScriptCall
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.messages import tell
from ringleader.launcher.summary import announce


class Hook:
    def __init__(self, call: ScriptCall) -> None:
        self._call = call
        self._folder = folder = RunFolder.at(call.run_dir)
        if not folder.path.exists():
            raise UsageError(f"the run folder {folder.path} was moved or removed while the job ran")
        self._name = job_of(call.launch)
        self._job = Job.of_kind(call.kind, folder.job_config(self._name), folder)
        self._restarts = int(os.environ.get("SLURM_RESTART_COUNT", 0))
        self._seen = JobView.parse(call.seen, self._restarts)
        held = os.environ.get("SLURM_JOB_NODELIST", "")
        self._allocation = Allocation(call.allocation, call.nodes, held)
        self._event = self._seen.event(call.warned)
        self._shortest_job = shortest_job(call.margin)
        record = JobRecord.read_if_whole(folder.job_record(self._name))
        self._recorded = folder.job_record(self._name).exists()
        ids = record.slurm_job_ids if record else []
        place = ids.index(call.id) if call.id in ids else len(ids)
        self._earlier, self._later = ids[:place], tuple(ids[place + 1 :])

    def answer(self) -> ScriptAnswer:
        moments = {"begin": self._begin, "terminated": self._terminated, "end": self._end}
        return moments[self._call.moment]()

    def _begin(self) -> ScriptAnswer:
        """A dead batch node reports no end, so whether to go on is asked here again."""
        folder, call, config = self._folder, self._call, self._job.loaded.config
        if not self._recorded:
            self._adopt()
        launches = read_launches(folder, self._name)
        if launches and not launches[-1].summary:
            write_summary(folder, launches[-1], self._until_requeue(launches[-1]))
        if folder.job_end(self._name).exists():
            return self._finish(outcome_of(folder, launches[-1]) if launches else None)
        if self._earlier and not any(f".{self._earlier[-1]}-" in x.id for x in launches):
            return self._finish(None, f"job {self._earlier[-1]} before it never got to train")
        if stop_reason(folder, self._name):
            return self._finish(None)
        if self._job.trains and is_complete(folder, config):
            return self._finish(Outcome(Exit.FINISHED))
        last = launches[-1] if launches else None
        if last:
            action = self._next_action(last.id, SchedulerEvent.REQUEUED, continues=True)
            if action.next is Next.END:
                return self._finish(action.outcome, action.reason)
            if action.outcome.failure and not last.is_over:
                tell(action.message or "")
        answer = ScriptAnswer(minutes=self._lower_limit(first=not launches))
        exclusion = self._exclusion()
        if last and not last.is_over:  # no script was there to act on its failure
            if self._holds(exclusion) and self._requeues():
                self._add_wait(last)
                return self._leave_out(exclusion, ScriptAnswer(Exit.INTERRUPTED, requeue=True))
            answer = self._leave_out(exclusion, answer)
        if held := self._holds(exclusion):
            tell(f"warning: the job has been given {', '.join(held)} again, and goes on there")

        note_beginning(folder, call.launch)
        self._new_record(last).write(folder.launch_record(call.launch))
        tell(f"--- {time.strftime('%Y-%m-%d %H:%M:%S')}: job {call.id} starts {call.ranks} ranks")
        return answer

    def _terminated(self) -> ScriptAnswer:
        """Do what must not wait for the ranks, since the script may be killed with them."""
        if self._event is SchedulerEvent.CANCELLED:
            request_stop(self._folder, self._name, self._event)
            return ScriptAnswer(cancel=self._later)
        self._note(ended=None)
        affordable = seconds_left(self._folder, self._job.resources) >= self._shortest_job
        return ScriptAnswer(requeue=self._seen.ending and self._requeues() and affordable)

    def _end(self) -> ScriptAnswer:
        if self._event is SchedulerEvent.CANCELLED and not stop_reason(self._folder, self._name):
            request_stop(self._folder, self._name, self._event)
        self._note(ended=time.time())
        write_summary(self._folder, read_launch(self._folder, self._call.launch))
        exclusion = self._exclusion()
        continues = self._seen.requeued or self._requeues() or bool(self._later)
        action = self._next_action(
            self._call.launch, self._event, continues, replaces_node=bool(self._holds(exclusion))
        )
        if action.next is Next.END:
            return self._finish(action.outcome, action.reason)
        tell(action.message or "")
        if action.next is Next.RESTART:
            if held := self._holds(exclusion):
                tell(
                    f"warning: {', '.join(held)} has failed more than once, but no job would follow"
                )
            return self._leave_out(exclusion, ScriptAnswer())
        return self._leave_out(exclusion, ScriptAnswer(Exit.INTERRUPTED, requeue=self._requeues()))

    def _next_action(
        self,
        launch: str,
        event: SchedulerEvent | None,
        continues: bool,
        replaces_node: bool = False,
    ) -> Decision:
        slurm = Scheduler("Slurm", event, continues, self._shortest_job, replaces_node)
        return next_action(self._folder, launch, self._job.resources, slurm)

    def _new_record(self, last: Launch | None) -> LaunchRecord:
        """An allocation's launches follow each other without a gap, from the script's start on."""
        call, allocation = self._call, self._allocation
        record = LaunchRecord(
            id=call.launch, host=socket.gethostname(), started=time.time() - call.seconds
        )
        if call.launch.endswith("-1"):
            record.started = call.began or record.started
            record.allocated, record.queued = allocation.started, self._waited()
        elif last and (before := last.record) and before.ended:
            record.started = before.ended
            record.allocated = before.allocated and before.allocated + last.seconds
        return record

    def _waited(self) -> int | None:
        return self._allocation.waited(in_chain=bool(self._earlier))

    def _add_wait(self, launch: Launch) -> None:
        """For an allocation that is given back unused, and so has no launch of its own."""
        if record := launch.record:
            record.queued = (record.queued or 0) + (self._waited() or 0)
            self._write(record)

    def _until_requeue(self, launch: Launch) -> float:
        """How long a launch that lost its batch script had the nodes, by the controller's clock."""
        began, ended = launch.record and launch.record.allocated, self._allocation.submitted
        just_before = launch.id.startswith(f"{self._name}.{self._call.id}-{self._restarts - 1}-")
        return ended - began if began and ended and just_before and not launch.is_over else 0.0

    def _exclusion(self) -> Exclusion:
        return self._allocation.without(failing_hosts(read_launches(self._folder, self._name)))

    def _holds(self, exclusion: Exclusion) -> list[str]:
        return [node for node in self._allocation.held if node in exclusion.nodes]

    def _leave_out(self, exclusion: Exclusion, answer: ScriptAnswer) -> ScriptAnswer:
        """Only a job that waits can be told which nodes to avoid."""
        requeued = answer.requeue or self._seen.requeued
        waiting, excluded = (self._call.id,) * requeued + self._later, self._allocation.excluded
        for host, reason in exclusion.kept.items():
            tell(f"warning: {host} has failed more than once, but is not left out: {reason}")
        if not (waiting and (new := [node for node in exclusion.nodes if node not in excluded])):
            return answer
        undo = f"scontrol update JobId={waiting[0]} ExcNodeList={','.join(excluded)}"
        tell(f"leaving out {', '.join(new)}, which failed more than once; to undo that: {undo}")
        return replace(answer, exclude=(*excluded, *new), waiting=waiting)

    def _adopt(self) -> None:
        """Plain sbatch queued the script, so what `submit` does first is done now."""
        job, folder = self._job, self._folder
        refuse_if_foreign(folder)
        if owner := lease.owner(folder):
            raise owner.refusal(folder)
        if job.trains:
            refuse_other_mathematics(folder, job.loaded.config)
        code = Path(self._call.code)
        job = replace(job, code=code if code.exists() else None)
        sys.path.insert(0, os.getcwd())  # where `module:Class` is looked for first
        entries.open_job(job, self._name, self._call.ranks, self._call.sbatch_args, [self._call.id])

    def _note(self, ended: float | None) -> None:
        launch = self._call.launch
        path, errors = self._folder.launch_record(launch), self._folder.starter_errors(launch)
        record = LaunchRecord.read_if_whole(path) or LaunchRecord(id=launch, started=time.time())
        record.ended, record.event, record.note = ended, self._event, self._event
        if ended and errors.exists():
            record.output = errors.read_text(errors="replace")[-4000:]
            errors.unlink()
        self._write(record)

    def _write(self, record: LaunchRecord) -> None:
        with suppress(OSError):  # on a full disk, the verdict still has to be told
            record.write(self._folder.launch_record(record.id))

    def _lower_limit(self, first: bool) -> int:
        """The minutes that are left of the total time, if they are fewer than the job's limit."""
        left, limit = seconds_left(self._folder, self._job.resources), self._seen.time_limit
        # A limit counts from the start of the allocation, so it is set before the first ranks only.
        if math.isinf(left) or not self._call.launch.endswith("-1"):
            return 0
        minutes = max(1, (math.ceil if first else math.floor)(left / 60))
        return minutes if limit is None or 60 * minutes < limit else 0

    def _requeues(self) -> bool:
        return self._call.continuation == "requeue" and self._seen.may_requeue

    def _finish(self, outcome: Outcome | None, reason: str | None = None) -> ScriptAnswer:
        outcome = outcome or Outcome(Exit.STOPPED, stop_reason(self._folder, self._name) or reason)
        if reason:
            tell(f"not continuing: {reason}")
        if reason and outcome.exit == Exit.INTERRUPTED:  # so that `status` tells it too
            outcome = Outcome(outcome.exit, "; ".join(filter(None, (outcome.stop_reason, reason))))
            if record := read_launches(self._folder, self._name)[-1].record:
                record.note = outcome.stop_reason
                self._write(record)
        tell(entries.LAST_WORDS)
        with suppress(OSError):
            self._folder.job_end(self._name).write_text(reason or "")
        announce(self._folder, outcome, self._job.is_lasting_run)
        # A job that Slurm has put back would wait in the queue only to find nothing to do.
        again = (self._call.id,) if self._seen.requeued else ()
        return ScriptAnswer(outcome.exit, cancel=(*self._later, *again))
