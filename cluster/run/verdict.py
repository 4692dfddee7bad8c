"""How a launch ended, who is at fault, and whether the job goes on. Pure functions of records.

The exit code of mpirun or srun plays no part: they mix the ranks' codes and blame victims.
"""

import textwrap
from dataclasses import dataclass

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.history import Launch
from ringleader.cluster.run.records import Failure, RankRecord
from ringleader.configs.schema import Resources
from ringleader.configs.units import in_words

UNSAVED = "ended by SIGTERM before it could save"
NODE_FAILED = "a node failed"
# A command that asks to be continued sooner than this is taken to have made no progress.
PROGRESS_SECONDS = 60


@dataclass(frozen=True)
class Outcome:
    exit: Exit
    stop_reason: str | None = None
    failure: Failure | None = None


@dataclass(frozen=True)
class Decision:
    go_on: bool
    reason: str | None = None  # why it goes on, or why not where one might expect it to


def judge(launch: Launch, stop_request: str | None = None) -> Outcome:
    """The outcome of a launch that is over. `stop_request` is the reason in its job's request."""
    attempt, exits = launch.attempt, _exits(launch)
    # A script goes on after its training has finished, and may yet fail.
    if attempt and attempt.exit is not None and (attempt.exit or not launch.is_command):
        outcome = Outcome(attempt.exit, attempt.stop_reason)
    elif launch.ranks and len(exits) == launch.ranks[0].size:
        outcome = Outcome(max(exits), _stop_reason(launch) if max(exits) else None)
    elif failure := _blame(launch):
        innocent = failure.kind == "lost" or failure.role == "victim" or not launch.ranks
        if stop_request and innocent:
            return Outcome(Exit.STOPPED, f"{stop_request}, without a save")
        code = Exit.USAGE if failure.kind in ("config", "busy") else Exit.FAILED
        return Outcome(code, failure=failure)
    else:
        outcome = Outcome(Exit.INTERRUPTED, UNSAVED)
    if stop_request and outcome.exit == Exit.INTERRUPTED:
        unsaved = ", without a save" if outcome.stop_reason == UNSAVED else ""
        return Outcome(Exit.STOPPED, stop_request + unsaved)
    return outcome


def decide(launches: list[Launch], resources: Resources, spent: float) -> Decision:
    """Whether a job starts its ranks again. `spent` is the seconds that the whole run has used."""
    outcomes = [judge(launch) for launch in launches]
    last = outcomes[-1]
    # Whether a command would go on from where it was, only it can say.
    resumable = launches[-1].attempt is not None or not launches[-1].is_command
    if last.failure and _may_pass(last.failure) and resumable:
        restarts = sum(outcome.failure is not None for outcome in outcomes)
        if restarts > resources.max_restarts:
            used_up = f"resources.max_restarts ({resources.max_restarts}) is used up"
            return Decision(False, used_up if resources.max_restarts else None)
        reason = f"restart {restarts} of at most {resources.max_restarts}"
    elif last.exit == Exit.INTERRUPTED:
        allowed = resources.max_restarts + 1
        if len(launches) >= allowed and not any(map(_advanced, launches[-allowed:])):
            return Decision(False, f"the last {allowed} attempts saved no new step")
        reason = "continuing"
    else:
        return Decision(False)
    if resources.max_total_time is not None and spent >= resources.max_total_time:
        limit = in_words(resources.max_total_time)
        return Decision(False, f"resources.max_total_time ({limit}) is used up")
    return Decision(True, reason)


def asks_to_continue(launch: Launch) -> bool:
    """Whether a command exited with 75 of its own accord."""
    outcome = judge(launch)
    return launch.is_command and outcome == Outcome(Exit.INTERRUPTED, None)


def describe(failure: Failure) -> str:
    """The verdict as people read it."""
    if failure.kind in ("config", "busy"):
        return f"error: {failure.cause}"
    who = "the job" if failure.rank is None else f"rank {failure.rank}"
    where = f" on {failure.host}" if failure.host else ""
    when = "" if failure.step is None else f" at step {failure.step}"
    headline = f"failed ({failure.kind}): {who}{where}{when}: {failure.cause}"
    details = textwrap.indent(failure.details.rstrip(), "  ")
    return f"{details}\n{headline}" if details else headline


def _exits(launch: Launch) -> list[Exit]:
    return [rank.exit for rank in launch.ranks if rank.exit is not None]


def _stop_reason(launch: Launch) -> str | None:
    return next(filter(None, (rank.stop_reason for rank in launch.ranks)), None)


def _may_pass(failure: Failure) -> bool:
    """A lost rank or node may not be lost again. A fault in the user's code would come back."""
    return failure.kind in ("killed", "lost", "network") or (
        failure.kind == "hang" and failure.role != "suspect"
    )


def _advanced(launch: Launch) -> bool:
    # No checkpoint tells, or only those of a script's first fit, which is over.
    if launch.attempt is None or launch.attempt.exit == Exit.FINISHED:
        had_time = _stop_reason(launch) is not None or launch.seconds >= PROGRESS_SECONDS
        return bool(_exits(launch)) and (had_time or not launch.is_command)
    return launch.attempt.saved_step > launch.attempt.first_step


def _blame(launch: Launch) -> Failure | None:
    """The one failure to report, or None if every rank was ended from outside."""
    note = launch.record.note if launch.record else None
    victims_only = all(rank.failure.role == "victim" for rank in launch.ranks if rank.failure)
    if note and note != NODE_FAILED and launch.attempt is None and victims_only:
        return None  # the scheduler ended it before all its guards were up
    if not launch.ranks:
        output = launch.record.output if launch.record else ""
        if launch.attempt or (launch.record and launch.record.ended is None):
            return Failure(kind="lost", cause="it ended and left no record")
        return Failure(kind="launch", cause="no rank started", details=output)
    ranks = sorted(launch.ranks, key=lambda rank: rank.ended or 0)
    failures = [rank.failure for rank in ranks if rank.failure]
    for role in ("culprit", "suspect"):
        for failure in failures:
            if failure.role == role:
                return failure.model_copy(update={"host": _host(launch, failure.rank)})
    for rank in ranks:
        if launch.is_command and failures and rank.exit is not None and not rank.stop_reason:
            cause = f"it exited with code {int(rank.exit)} while other ranks still needed it"
            return Failure(kind="exit", rank=rank.rank, host=rank.host, cause=cause)
    step = min((failure.step for failure in failures if failure.step is not None), default=None)
    if step is None and launch.attempt:
        step = launch.attempt.step
    witnesses = {rank.rank for rank in ranks if rank.ended or rank.terminated}
    if not witnesses:
        return Failure(kind="lost", step=step, cause="all its processes were killed at once")
    if silent := sorted(set(range(ranks[0].size)) - witnesses):
        others = f", like {len(silent) - 1} more" if silent[1:] else ""
        cause = f"it vanished with its guard{others}: killed, or its node was lost"
        return Failure(
            kind="lost", rank=silent[0], host=_host(launch, silent[0]), step=step, cause=cause
        )
    if all(rank.terminated for rank in ranks if rank.failure) and (
        not failures or all(rank.terminated for rank in ranks)
    ):
        return None
    if cut_off := _cut_off(launch):
        rank, cause = cut_off
        stack = rank.failure.details if rank.failure else ""
        return Failure(
            kind="network", rank=rank.rank, host=rank.host, step=step, cause=cause, details=stack
        )
    return failures[0].model_copy(update={"host": _host(launch, failures[0].rank)})


def _cut_off(launch: Launch) -> tuple[RankRecord, str] | None:
    """Who lost touch, when every rank is alive and waits for the others."""
    chief, unheard = launch.ranks[0], launch.ranks[0].unheard
    for rank in launch.ranks:
        if rank.links_down and (rank.host == chief.host or rank.rank in unheard or not unheard):
            return rank, f"its network link {', '.join(rank.links_down)} went down"
    if not unheard:
        return None
    hosts = {rank.host for rank in launch.ranks if rank.rank in unheard}
    if len(hosts) > 1 and hosts == {rank.host for rank in launch.ranks} - {chief.host}:
        return chief, "it is cut off from all other hosts"
    return launch.ranks[unheard[0]], f"it is alive, but cut off from rank 0 on {chief.host}"


def _host(launch: Launch, number: int | None) -> str | None:
    return next((rank.host for rank in launch.ranks if rank.rank == number), None)
