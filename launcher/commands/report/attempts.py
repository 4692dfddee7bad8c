"""Each start of a run's ranks with how it ended, and where the time went."""

from collections import defaultdict
from dataclasses import dataclass, replace

from ringleader.cluster.protocol import Exit, job_of
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import Launch, read_launches
from ringleader.cluster.run.records import AttemptRecord
from ringleader.cluster.run.stop_requests import stop_reason
from ringleader.cluster.supervision.verdict import headline, judge

_IN_A_STEP = {"input": "waiting for input", "compute": "gradients", "exchange": "all-reduce"}
_ENDINGS = {Exit.FINISHED: "finished", Exit.STOPPED: "stopped", Exit.INTERRUPTED: "interrupted"}


@dataclass(frozen=True)
class AttemptRow:
    started: float
    seconds: float
    ranks: int | None
    hosts: list[str]
    record: AttemptRecord | None  # None if it never came to restore the state
    ending: str
    cause: str = ""
    details: str = ""


@dataclass(frozen=True)
class TimeShare:
    purpose: str
    seconds: float
    fraction: float


def read_attempts(folder: RunFolder, active: bool) -> list[AttemptRow]:
    launches = read_launches(folder)
    attempts = []
    for launch in launches:
        # Records cannot tell a launch that goes on from one that vanished.
        unfinished = launch.record is None or launch.record.ended is None
        goes_on = active and unfinished and launch is launches[-1]
        outcome = judge(launch, stop_reason(folder, job_of(launch.id)))
        attempt = _begun(launch)
        if goes_on:
            attempts.append(attempt)
        elif failure := outcome.failure:
            cause = headline(failure, verb="")
            attempts.append(replace(attempt, ending="failed", cause=cause, details=failure.details))
        else:
            note = launch.record.note if launch.record else None
            cause = "; ".join(dict.fromkeys(filter(None, (outcome.stop_reason, note))))
            attempts.append(replace(attempt, ending=_ENDINGS[outcome.exit], cause=cause))
    return attempts


def shares(records: list[AttemptRecord]) -> list[TimeShare]:
    """Rank 0's time over all attempts. The shares add up to the whole."""
    spent: defaultdict[str, float] = defaultdict(float)
    for record in records:
        seconds = dict(record.seconds)
        training = seconds.pop("training", 0.0)
        stages = {words: seconds.pop(name, 0.0) for name, words in _IN_A_STEP.items()}
        # The host reads input while the device computes, so the stages may add up to more.
        scale = min(1.0, training / (sum(stages.values()) or 1.0))
        parts = {words: amount * scale for words, amount in stages.items()}
        parts["update and the rest of a step"] = training - sum(parts.values())
        parts |= seconds
        parts["start-up and the rest"] = record.updated - record.started - sum(parts.values())
        for purpose, amount in parts.items():
            spent[purpose] += max(0.0, amount)
    if not any(record.seconds for record in records):
        return []
    ranked = sorted(spent.items(), key=lambda pair: -pair[1])
    total = sum(spent.values())
    return [
        TimeShare(purpose, amount, amount / total) for purpose, amount in ranked if amount > 1e-6
    ]


def _begun(launch: Launch) -> AttemptRow:
    record = launch.attempt
    hosts = record.hosts if record else [rank.host for rank in launch.ranks]
    ranks = record.world_size if record else launch.ranks[0].size if launch.ranks else None
    return AttemptRow(
        launch.times[0], launch.seconds, ranks, list(dict.fromkeys(hosts)), record, "running"
    )
