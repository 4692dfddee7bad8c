"""Why Slurm ends a job, told from what squeue showed to its batch script."""

from dataclasses import dataclass

from ringleader.cluster.run.records import SchedulerEvent
from ringleader.launcher.backends.slurm.commands import seconds


@dataclass(frozen=True)
class JobView:
    """The job as squeue showed it to the script."""

    ending: bool = False
    requeued: bool = False
    preempted: bool = False
    time_limit: float | None = None
    reason: str = "None"
    evicted: bool = False  # by a pre-emption that cancels jobs at once

    @classmethod
    def parse(cls, text: str, restarts: int) -> "JobView":
        """Where squeue gave no answer, the job is taken to be running still."""
        words = text.split()
        if len(words) < 6 or not words[1].isdecimal():
            return cls()
        state, count, preempted, end, limit, reason, *preempt_mode = words
        ending = state not in ("RUNNING", "CONFIGURING", "SIGNALING", "SUSPENDED")
        # A job that its owner cancels during a grace time looks the same, but ends later.
        at_once = preempted.isdecimal() and end.isdecimal() and int(end) - int(preempted) <= 1
        evicted = at_once and "CANCEL" in "".join(preempt_mode)
        requeued = int(count) > restarts
        return cls(ending, requeued, preempted.isdecimal(), seconds(limit), reason, evicted)

    def event(self, warned: bool) -> SchedulerEvent | None:
        """Why Slurm wants the job to end, if it does."""
        if self.requeued:
            return SchedulerEvent.REQUEUED
        if self.ending and self.reason == "TimeLimit":
            return SchedulerEvent.TIME_LIMIT
        if self.ending and self.reason == "NodeDown":
            return SchedulerEvent.NODE_FAILED
        if self.preempted:
            return SchedulerEvent.PREEMPTED
        if self.ending:
            return SchedulerEvent.CANCELLED
        return SchedulerEvent.TIME_LIMIT if warned else None

    @property
    def may_requeue(self) -> bool:
        """Requeueing any other job that is ending could revive one that was cancelled."""
        return not self.requeued and (not self.ending or self.evicted or self.reason == "TimeLimit")
