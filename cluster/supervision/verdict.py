"""How a launch ended and who is at fault, from its records alone.

The exit code of mpirun or srun plays no part: they mix the ranks' codes and blame victims.
"""

import textwrap
from dataclasses import dataclass

from ringleader.cluster.protocol import Exit, job_of
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import Launch
from ringleader.cluster.run.records import Failure, RankRecord, SchedulerEvent
from ringleader.cluster.run.rescue import RescueBoard
from ringleader.cluster.run.stop_requests import stop_reason


@dataclass(frozen=True)
class Outcome:
    exit: Exit
    stop_reason: str | None = None
    failure: Failure | None = None


def judge(launch: Launch, stop_request: str | None = None) -> Outcome:
    """The outcome of a launch that is over. `stop_request` is the reason in its job's request."""
    attempt, exits = launch.attempt, launch.exits
    # A script goes on after its training has finished, and may yet fail.
    if attempt and attempt.exit is not None and (attempt.exit or not launch.is_command):
        outcome = Outcome(attempt.exit, attempt.stop_reason)
    elif launch.ranks and len(exits) == launch.ranks[0].size:
        outcome = Outcome(max(exits), launch.stop_reason if max(exits) else None)
    elif failure := _blame(launch):
        innocent = failure.kind == "lost" or failure.role == "victim" or not launch.ranks
        if stop_request and innocent:
            return Outcome(Exit.STOPPED, f"{stop_request}, without a save")
        host = next((rank.host for rank in launch.ranks if rank.rank == failure.rank), None)
        failure = failure.model_copy(update={"host": host})  # one rank may have blamed another
        return Outcome(Exit.USAGE if failure.is_refusal else Exit.FAILED, failure=failure)
    elif stop_request:
        return Outcome(Exit.STOPPED, f"{stop_request}, without a save")
    else:
        return Outcome(Exit.INTERRUPTED, "ended by SIGTERM before it could save")
    if stop_request and outcome.exit == Exit.INTERRUPTED:
        return Outcome(Exit.STOPPED, stop_request)
    return outcome


def outcome_of(folder: RunFolder, launch: Launch) -> Outcome:
    """`judge`, with what the ranks could not know: a stop request, the scheduler's reason, and
    how the rescue went.
    """
    outcome = judge(launch, stop_reason(folder, job_of(launch.id)))
    if launch.record and launch.record.note and outcome.exit == Exit.INTERRUPTED:
        return Outcome(outcome.exit, launch.record.note)
    if outcome.failure:
        rescue = RescueBoard(folder.rescue_board(launch.id)).result()
        return Outcome(outcome.exit, failure=outcome.failure.model_copy(update={"rescue": rescue}))
    return outcome


def describe(failure: Failure) -> str:
    """The verdict as people read it."""
    details = "" if failure.is_refusal else textwrap.indent(failure.details.rstrip(), "  ")
    return "\n".join(filter(None, [details, headline(failure), failure.rescue]))


def headline(failure: Failure, verb: str = "failed ") -> str:
    if failure.is_refusal:
        return f"error: {failure.cause}"
    who = "the job" if failure.rank is None else f"rank {failure.rank}"
    where = f" on {failure.host}" if failure.host else ""
    when = "" if failure.step is None else f" at step {failure.step}"
    return f"{verb}({failure.kind}): {who}{where}{when}: {failure.cause}"


def _blame(launch: Launch) -> Failure | None:
    """The one failure to report, or None if every rank was ended from outside."""
    event = launch.record.event if launch.record else None
    victims_only = all(rank.failure.role == "victim" for rank in launch.ranks if rank.failure)
    if event not in (None, SchedulerEvent.NODE_FAILED) and launch.attempt is None and victims_only:
        return None  # the scheduler ended it before all its guards were up
    if not launch.ranks:
        output = launch.record.output if launch.record else ""
        if launch.attempt or (launch.record and launch.record.ended is None):
            return Failure(kind="lost", cause="it ended and left no record")
        return Failure(kind="launch", cause="no rank started", details=output)
    ranks = launch.ranks_by_end
    failures = [rank.failure for rank in ranks if rank.failure]
    for role in ("culprit", "suspect"):
        for failure in failures:
            if failure.role == role:
                return failure
    for rank in ranks:
        if launch.is_command and failures and rank.exit is not None and not rank.stop_reason:
            cause = f"it exited with code {int(rank.exit)} while other ranks still needed it"
            return Failure(kind="exit", rank=rank.rank, cause=cause)
    step = min((failure.step for failure in failures if failure.step is not None), default=None)
    if step is None:
        step = min((rank.step for rank in ranks if rank.terminated and rank.step), default=None)
    if step is None and launch.attempt:
        step = launch.attempt.step
    witnesses = {rank.rank for rank in ranks if rank.ended or rank.terminated}
    if not witnesses:
        return Failure(kind="lost", step=step, cause="all its processes were killed at once")
    if silent := sorted(set(range(ranks[0].size)) - witnesses):
        others = f", like {len(silent) - 1} more" if silent[1:] else ""
        cause = f"it vanished with its guard{others}: killed, or its node was lost"
        return Failure(kind="lost", rank=silent[0], step=step, cause=cause)
    if all(rank.terminated for rank in ranks if rank.failure) and (
        not failures or all(rank.terminated for rank in ranks)
    ):
        return None
    if cut_off := _cut_off(launch):
        rank, cause = cut_off
        stack = rank.failure.details if rank.failure else ""
        return Failure(kind="network", rank=rank.rank, step=step, cause=cause, details=stack)
    return failures[0]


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
