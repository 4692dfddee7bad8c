"""Why Slurm ends a job, told from what it showed to the job's batch script."""

from dataclasses import dataclass

from ringleader.cluster.run.records import SchedulerEvent
from ringleader.launcher.backends.slurm.commands import seconds

# Slurm's job states. In any other, such as SPECIAL_EXIT or one yet to be invented, a job may start.
RUNNING = ("RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING")
ENDED = (
    *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED"),
    *("BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY"),
)
# These hide the state beneath them, which may be PENDING after a requeue.
ENDING = ("COMPLETING", "STAGE_OUT")

# The end of a reservation is given as a time limit too.
_EVENTS = {"TimeLimit": SchedulerEvent.TIME_LIMIT, "NodeDown": SchedulerEvent.NODE_FAILED}
_EVICTION = "DUE TO PREEMPTION"


@dataclass(frozen=True)
class JobView:
    """The job as squeue showed it to the script."""

    answered: bool = False
    ending: bool = False
    requeued: bool = False
    preempted: bool = False
    time_limit: float | None = None
    reason: str = "None"
    evicted: bool = False  # by a preemption that cancels jobs at once

    @classmethod
    def parse(cls, text: str, restarts: int, log: str = "") -> "JobView":
        """`log` is what slurmstepd has said of this launch."""
        words = text.split()
        if len(words) < 6 or not words[1].isdecimal():
            return cls()
        state, count, preempted, end, limit, reason, *preempt_mode = words
        # A job that its owner cancels during a grace time looks the same, but ends later.
        at_once = preempted.isdecimal() and end.isdecimal() and int(end) - int(preempted) <= 1
        # The partition's mode says nothing where a QOS decides, or the job may not be requeued.
        evicted = at_once and ("CANCEL" in "".join(preempt_mode) or _EVICTION in log)
        ending, requeued = state in (*ENDING, *ENDED), int(count) > restarts
        return cls(True, ending, requeued, preempted.isdecimal(), seconds(limit), reason, evicted)

    def event(self, warned: bool) -> SchedulerEvent | None:
        """Why Slurm wants the job to end, if it does."""
        if self.requeued:
            return SchedulerEvent.REQUEUED
        if self.ending and self.reason in _EVENTS:
            return _EVENTS[self.reason]
        if self.preempted:
            return SchedulerEvent.PREEMPTED
        if self.ending:
            return SchedulerEvent.CANCELLED
        return SchedulerEvent.TIME_LIMIT if warned else None

    @property
    def may_continue(self) -> bool:
        """Continuing any other job that is ending could revive one that was cancelled."""
        return not self.ending or self.evicted or self.reason in _EVENTS
