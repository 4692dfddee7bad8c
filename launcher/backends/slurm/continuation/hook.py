"""Slurm's part around the restart policy: a batch script's next step.

It may run inside a container that has no Slurm commands, so the script tells it what squeue says
and carries out the answer.
"""

import math
import os
import sys
import time
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ringleader.cluster.protocol import Exit, job_of
from ringleader.cluster.requests import Kind
from ringleader.cluster.run import lease
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import Launch, read_jobs, read_launch, read_launches
from ringleader.cluster.run.order import read_order
from ringleader.cluster.run.ownership import refuse_if_foreign
from ringleader.cluster.run.records import Failure, SchedulerEvent
from ringleader.cluster.run.resume_rules import is_complete, refuse_other_mathematics
from ringleader.cluster.run.stop_requests import request_stop, stop_reason
from ringleader.cluster.supervision.budget import seconds_left
from ringleader.cluster.supervision.failing_hosts import failing_hosts, is_loss
from ringleader.cluster.supervision.restart import Decision, Next, Scheduler, next_action
from ringleader.cluster.supervision.summaries import write_summary
from ringleader.cluster.supervision.verdict import Outcome, outcome_of
from ringleader.configs.errors import UsageError
from ringleader.launcher.backends.slurm import entries
from ringleader.launcher.backends.slurm.continuation.allocation import Allocation, Exclusion
from ringleader.launcher.backends.slurm.continuation.gate import Gate, call_off
from ringleader.launcher.backends.slurm.continuation.handover import Handover
from ringleader.launcher.backends.slurm.continuation.launch_log import LaunchLog
from ringleader.launcher.backends.slurm.continuation.script_call import (
    ScriptAnswer,
    ScriptCall,
    Step,
)
from ringleader.launcher.backends.slurm.events import JobView
from ringleader.launcher.backends.slurm.resources.request import shortest_job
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
        self._restarts = int(os.environ.get("SLURM_RESTART_COUNT", 0))
        held = os.environ.get("SLURM_JOB_NODELIST", "")
        self._allocation = Allocation(call.allocation, call.nodes, held, call.reservation)
        self._log = LaunchLog(call, folder, self._allocation)
        self._seen = JobView.parse(call.seen, self._restarts, self._log.output())
        self._handover = Handover(call, folder, self._seen, self._allocation)
        self._shortest_job = shortest_job(call.margin)
        self._event, noted = self._seen.event(call.warned), self._log.current
        # Once the script has asked for a requeue, squeue shows that instead of the cause.
        if noted and (noted.event or noted.ended) and self._event is not SchedulerEvent.CANCELLED:
            self._event = noted.event

    def answer(self) -> ScriptAnswer:
        moments = {"begin": self._begin, "terminated": self._terminated, "end": self._end}
        return moments[self._call.moment]()

    @cached_property
    def _job(self) -> Job:
        return Job.of_kind(self._call.kind, self._folder.job_config(self._name), self._folder)

    def _begin(self) -> ScriptAnswer:
        """A dead batch node reports no end, so whether to go on is asked here again."""
        folder, call, handover = self._folder, self._call, self._handover
        if handover.is_duplicate:
            tell(f"job {call.id} was queued twice, and leaves the run to the other")
            return handover.with_mail(ScriptAnswer(Exit.FINISHED), False)
        if not folder.job_record(self._name).exists():
            if _is_superseded(folder, self._name):
                tell(f"job {call.id} leaves the run to the job that was submitted after it")
                return handover.with_mail(ScriptAnswer(Exit.FINISHED), False)
            self._adopt()
        launches = read_launches(folder, self._name)
        last = launches[-1] if launches else None
        if last and not last.summary:
            write_summary(folder, last, self._log.until_requeue(last, self._restarts))
        if ending := self._instead_of_beginning(launches):
            return ending
        answer = ScriptAnswer(minutes=self._lower_limit(first=not launches))
        exclusion = self._exclusion()
        if last and (call.replies or not last.is_over):  # no script was there to act on its failure
            step = handover.step if self._holds(exclusion) else None
            if step is Step.REQUEUE and call.protocol > 1:
                return handover.attempt(step)
            if step is Step.REQUEUE or handover.requeued:
                self._log.add_wait(last, bool(handover.earlier))
                return self._hand_over(exclusion)
            answer = self._leave_out(exclusion, answer)
        if held := self._holds(exclusion):
            tell(f"warning: the job has been given {', '.join(held)} again, and goes on there")
        self._log.begin(last, bool(handover.earlier or (call.after_runs and not last)))
        return handover.with_mail(answer, False) if handover.outlasts_a_loss else answer

    def _instead_of_beginning(self, launches: list[Launch]) -> ScriptAnswer | None:
        folder, earlier = self._folder, self._handover.earlier
        last = launches[-1] if launches else None
        if folder.job_end(self._name).exists():
            return self._finish(outcome_of(folder, last) if last else None)
        gate = None if last else Gate(self._call, folder, self._handover)
        trained = earlier and any(f".{earlier[-1]}-" in x.id for x in launches)
        if earlier and not (trained or (gate and gate.gave_way(earlier[-1]))):
            return self._finish(None, f"job {earlier[-1]} before it never got to train")
        if self._call.after_state.startswith("CANCELLED") and not stop_reason(folder, self._name):
            request_stop(folder, self._name, SchedulerEvent.CANCELLED)
        if stop_reason(folder, self._name):
            return self._finish(None)
        if damage := entries.damage(folder, self._name):
            failed = Outcome(Exit.FAILED, failure=Failure(kind="launch", cause="no rank started"))
            return self._finish(outcome_of(folder, last) if last else failed, damage)
        if gate and (waiting := gate.wait_again()):
            return waiting
        if gate and (obstacle := gate.obstacle()):
            request_stop(folder, self._name, obstacle)
            return self._finish(None)
        if self._job.trains and is_complete(folder, self._job.loaded.config):
            return self._finish(Outcome(Exit.FINISHED))
        if last:
            action = self._next_action(last.id, SchedulerEvent.REQUEUED, continues=True)
            if action.next is Next.END:
                return self._finish(action.outcome, action.reason)
            if action.outcome.failure and not last.is_over:
                tell(action.message or "")
        return None

    def _terminated(self) -> ScriptAnswer:
        """Do what must not wait for the ranks, since the script may be killed with them."""
        folder, handover = self._folder, self._handover
        if self._event is SchedulerEvent.CANCELLED:
            request_stop(folder, self._name, self._event)
            followers = call_off(folder, self._name, Outcome(Exit.STOPPED, self._event))
            return ScriptAnswer(cancel=(*followers, *handover.later))
        self._log.note(self._event, ended=None)
        if stop_reason(folder, self._name) or entries.damage(folder, self._name):
            return ScriptAnswer()
        affordable = seconds_left(folder, self._job.resources) >= self._shortest_job
        if self._seen.ending and affordable and (step := handover.step):
            return handover.attempt(step) if self._call.protocol > 1 else ScriptAnswer(requeue=True)
        return handover.completed(ScriptAnswer()) if handover.is_arranged else ScriptAnswer()

    def _end(self) -> ScriptAnswer:
        folder, call, handover = self._folder, self._call, self._handover
        if self._event is SchedulerEvent.CANCELLED and not stop_reason(folder, self._name):
            request_stop(folder, self._name, self._event)
        self._log.note(self._event, ended=time.time())
        write_summary(folder, launch := read_launch(folder, call.launch))
        if damage := entries.damage(folder, self._name):
            outcome = outcome_of(folder, launch)
            return self._finish(outcome, damage if outcome.exit == Exit.INTERRUPTED else None)
        exclusion, step = self._exclusion(), handover.step
        continues, held = handover.is_arranged or bool(step), self._holds(exclusion)
        action = self._next_action(call.launch, self._event, continues, replaces_node=bool(held))
        if action.next is not Next.REQUEUE and self._depends_on_silence(action.outcome):
            outcome = self._explained(action.outcome, "Slurm did not answer")
            tell(f"interrupted ({outcome.stop_reason}); it goes on only if Slurm starts it again")
            return handover.with_mail(ScriptAnswer(Exit.INTERRUPTED), not handover.is_arranged)
        if action.next is Next.END:
            return self._finish(action.outcome, handover.obstacle or action.reason)
        if action.next is Next.REQUEUE and step and call.protocol > 1:
            return handover.attempt(step)
        tell(action.message or "")
        if action.next is Next.REQUEUE:
            return self._hand_over(exclusion)
        if held:
            tell(f"warning: {', '.join(held)} has failed more than once, but no job would follow")
        return self._leave_out(exclusion, ScriptAnswer())

    def _depends_on_silence(self, outcome: Outcome) -> bool:
        """Whether the launch may have been ended by a preemption that nobody has told of."""
        if not self._handover.is_unanswered or stop_reason(self._folder, self._name):
            return False
        if outcome.failure:
            return self._call.terminated_unseen and is_loss(outcome.failure)
        return outcome.exit == Exit.INTERRUPTED

    def _next_action(
        self,
        launch: str,
        event: SchedulerEvent | None,
        continues: bool,
        replaces_node: bool = False,
    ) -> Decision:
        slurm = Scheduler("Slurm", event, continues, self._shortest_job, replaces_node)
        return next_action(self._folder, launch, self._job.resources, slurm)

    def _hand_over(self, exclusion: Exclusion) -> ScriptAnswer:
        answer = ScriptAnswer(Exit.INTERRUPTED, requeue=bool(self._handover.step))
        return self._handover.completed(self._leave_out(exclusion, answer))

    def _exclusion(self) -> Exclusion:
        return self._allocation.without(failing_hosts(read_launches(self._folder, self._name)))

    def _holds(self, exclusion: Exclusion) -> list[str]:
        return [node for node in self._allocation.held if node in exclusion.nodes]

    def _leave_out(self, exclusion: Exclusion, answer: ScriptAnswer) -> ScriptAnswer:
        """Only a job that waits can be told which nodes to avoid."""
        requeued, excluded = answer.requeue or self._handover.requeued, self._allocation.excluded
        waiting = (self._call.id,) * requeued + self._handover.later
        for host, reason in exclusion.kept.items():
            tell(f"warning: {host} has failed more than once, but is not left out: {reason}")
        new = [node for node in exclusion.nodes if node not in excluded]
        if not (waiting and (new or (excluded and self._call.replies and not requeued))):
            return answer  # a job that was just submitted knows of no node that was left out
        if new:
            undo = f"scontrol update JobId={waiting[0]} ExcNodeList={','.join(excluded)}"
            tell(f"excluding {', '.join(new)}, which failed more than once; to undo that: {undo}")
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
        call = self._call
        waits = {"after": call.after_runs, "after_any": call.after_any}
        entries.open_job(job, self._name, call.ranks, call.sbatch_args, [call.id], **waits)

    def _lower_limit(self, first: bool) -> int:
        """The minutes that are left of the total time, if they are fewer than the job's limit."""
        left, limit = seconds_left(self._folder, self._job.resources), self._seen.time_limit
        # A limit counts from the start of the allocation, so it is set before the first ranks only.
        if math.isinf(left) or not self._call.launch.endswith("-1"):
            return 0
        minutes = max(1, (math.ceil if first else math.floor)(left / 60))
        return minutes if limit is None or 60 * minutes < limit else 0

    def _explained(self, outcome: Outcome, reason: str) -> Outcome:
        """An interruption, with why nothing follows it. `status` will tell the same."""
        note = "; ".join(filter(None, (outcome.stop_reason, reason)))
        self._log.explain(read_launches(self._folder, self._name)[-1], note)
        return Outcome(Exit.INTERRUPTED, note)

    def _finish(self, outcome: Outcome | None, reason: str | None = None) -> ScriptAnswer:
        folder, call, handover = self._folder, self._call, self._handover
        outcome = outcome or Outcome(Exit.STOPPED, stop_reason(folder, self._name) or reason)
        if reason:
            tell(f"not continuing: {reason}")
        if reason and outcome.exit == Exit.INTERRUPTED:
            outcome = self._explained(outcome, reason)
        is_news = not folder.job_end(self._name).exists()
        followers = call_off(folder, self._name, outcome) if is_news else []
        tell(entries.LAST_WORDS)
        if is_news:
            with suppress(OSError):
                folder.job_end(self._name).write_text(reason or "")
        announce(folder, outcome, call.kind in (Kind.TRAIN, Kind.COMMAND))
        # A job that Slurm has put back would wait in the queue only to find nothing to do.
        again = (call.id,) if handover.requeued else ()
        answer = ScriptAnswer(outcome.exit, cancel=(*followers, *handover.later, *again))
        return handover.with_mail(answer, is_news)


def _is_superseded(folder: RunFolder, name: str) -> bool:
    """Of a job whose sbatch got no answer: `submit` has listed it, but kept no record."""
    places = read_order(folder)
    return name in places and any(places.get(x.id, -1) > places[name] for x in read_jobs(folder))
