"""The restart policy of every back end: what a job does once a launch is over."""

from dataclasses import dataclass
from enum import Enum, auto

from ringleader.cluster.protocol import Exit, job_of
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import History, Launch, read_history, read_launch
from ringleader.cluster.run.records import Failure, SchedulerEvent
from ringleader.cluster.run.rescue import rescued_step
from ringleader.cluster.run.stop_requests import stop_reason
from ringleader.cluster.supervision.budget import seconds_left
from ringleader.cluster.supervision.failing_hosts import is_loss
from ringleader.cluster.supervision.summaries import summary_of
from ringleader.cluster.supervision.verdict import Outcome, headline, judge, outcome_of
from ringleader.configs.schema import Resources
from ringleader.configs.units import in_words

# A command that asks to be continued sooner than this is taken to have made no progress.
_PROGRESS_SECONDS = 60


class Next(Enum):
    END = auto()
    RESTART = auto()  # on the hosts that the job has
    REQUEUE = auto()  # in a new allocation


@dataclass(frozen=True)
class Scheduler:
    """What a job's scheduler has said, and can do for it."""

    name: str
    event: SchedulerEvent | None
    continues: bool  # it would start the job again in a new allocation
    shortest_job: float = 0.0  # the seconds below which a further launch is of no use
    replaces_node: bool = False  # a new allocation would leave out a failing node of this one


@dataclass(frozen=True)
class Decision:
    next: Next
    outcome: Outcome  # of the launch, and of the job if it ends
    reason: str | None = None  # why it goes on, or why not where one might expect it to

    @property
    def message(self) -> str | None:
        """What to tell the user now. The verdict of a job that ends is told apart from this."""
        if self.next is Next.END:
            return self.reason and f"not restarting: {self.reason}"
        failure = self.outcome.failure
        lines = [headline(failure), failure.rescue] if failure else []
        return "\n".join(filter(None, [*lines, self.reason])) or None


def next_action(
    folder: RunFolder, launch: str, resources: Resources, scheduler: Scheduler | None = None
) -> Decision:
    """What follows `launch`, which is over. To keep a job from going on, request its stop."""
    job, last = job_of(launch), read_launch(folder, launch)
    outcome = outcome_of(folder, last)
    if stop_reason(folder, job) or not _may_go_on(last, outcome):
        return Decision(Next.END, outcome)
    if not (outcome.failure or _asks_to_continue(last) or (scheduler and scheduler.event)):
        unasked = "gave no time warning and did not preempt it"
        return Decision(Next.END, outcome, f"{scheduler.name} {unasked}" if scheduler else None)

    history, allowed = read_history(folder), resources.max_restarts
    launches = [*(other for other in history.launches_of(job) if other.id != launch), last]
    gains = _gains(folder, history)
    restarts = 1 + _earlier_failures(folder, launches, gains) if outcome.failure else 0
    if restarts > allowed:
        used_up = f"resources.max_restarts ({allowed}) is used up"
        return Decision(Next.END, outcome, used_up if allowed else None)
    recent = launches[-allowed - 1 :]
    if (
        not outcome.failure
        and len(recent) > allowed
        and not any(_advanced(x, gains) for x in recent)
    ):
        return Decision(Next.END, outcome, f"the last {len(recent)} attempts saved no new step")
    if seconds_left(folder, resources) < (scheduler.shortest_job if scheduler else 0.0):
        used_up = f"resources.max_total_time ({in_words(resources.max_total_time or 0)}) is used up"
        return Decision(Next.END, outcome, used_up)

    restart = f"restart {restarts} of at most {allowed}" if outcome.failure else None
    if scheduler is None or _keeps_allocation(outcome.failure, scheduler):
        return Decision(Next.RESTART, outcome, restart or "continuing")
    if not scheduler.continues:
        return Decision(Next.END, outcome, "no further job is queued")
    why = scheduler.event or "the command exited with 75"
    waits = f"interrupted ({why}); the run continues when {scheduler.name} starts it again"
    return Decision(Next.REQUEUE, outcome, restart or waits)


def _may_go_on(launch: Launch, outcome: Outcome) -> bool:
    if (failure := outcome.failure) is None:
        return outcome.exit == Exit.INTERRUPTED
    if launch.is_command and launch.attempt is None:
        return False  # whether a command would go on from where it was, only it can say
    return is_loss(failure)


def _asks_to_continue(launch: Launch) -> bool:
    """Whether a command exited with 75 of its own accord."""
    return launch.is_command and judge(launch) == Outcome(Exit.INTERRUPTED)


def _keeps_allocation(failure: Failure | None, scheduler: Scheduler) -> bool:
    """A node that was lost or cut off is better replaced. A killed rank needs no other at first."""
    if failure is None or scheduler.event:
        return False
    return (failure.kind == "killed" and not scheduler.replaces_node) or not scheduler.continues


def _gains(folder: RunFolder, history: History) -> dict[str, tuple[int, int]]:
    """For each launch that saved a step of its own, the fit and the step that it got to."""
    gains = {}
    for number, attempts in enumerate(history.fits, 1):
        # Rank 0 does not hear of a save that ends after it, nor of another rank's rescue.
        resumed = [*(x.first_step for x in attempts[1:]), rescued_step(folder.fit(number)) or 0]
        for attempt, step in zip(attempts, resumed, strict=True):
            if (saved := max(attempt.saved_step, step)) > attempt.first_step:
                gains[attempt.launch] = (number, saved)
    return gains


def _earlier_failures(
    folder: RunFolder, launches: list[Launch], gains: dict[str, tuple[int, int]]
) -> int:
    """Those before the last launch, since the job last saved a step that it never had before."""
    since, furthest = 0, (0, 0)
    for place, launch in enumerate(launches):
        if gains.get(launch.id, furthest) > furthest:
            since, furthest = place, gains[launch.id]
    return sum(summary_of(folder, launch).failure is not None for launch in launches[since:-1])


def _advanced(launch: Launch, gains: dict[str, tuple[int, int]]) -> bool:
    # No checkpoint tells, or only those of a script's fit that is over.
    if launch.attempt is None or launch.attempt.exit == Exit.FINISHED:
        had_time = launch.stop_reason is not None or launch.seconds >= _PROGRESS_SECONDS
        return bool(launch.exits) and (had_time or not launch.is_command)
    return launch.id in gains
