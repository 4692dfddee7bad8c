"""Each start of a run's ranks with how it ended, and where the time went."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_launches
from ringleader.cluster.run.records import AttemptRecord
from ringleader.cluster.supervision.summaries import summary_of
from ringleader.cluster.supervision.verdict import headline

_IN_A_STEP = {"input": "waiting for input", "compute": "gradients", "exchange": "all-reduce"}
_ENDINGS = {Exit.FINISHED: "finished", Exit.STOPPED: "stopped", Exit.INTERRUPTED: "interrupted"}


@dataclass(frozen=True)
class AttemptRow:
    started: float
    seconds: float
    ranks: int | None
    hosts: list[str]
    record: AttemptRecord | None  # None if it never came to restore the state
    step: int  # the furthest that any rank got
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
        end = summary_of(folder, launch)
        attempt = AttemptRow(
            end.started, end.seconds, end.ranks, end.hosts, launch.attempt, end.step, "running"
        )
        if active and not launch.is_over and launch is launches[-1]:
            attempts.append(attempt)
        elif failure := end.failure:
            cause = "; ".join(filter(None, (headline(failure, verb=""), failure.rescue)))
            attempts.append(replace(attempt, ending="failed", cause=cause, details=failure.details))
        else:
            note = launch.record.note if launch.record else None
            cause = "; ".join(dict.fromkeys(filter(None, (end.stop_reason, note))))
            attempts.append(replace(attempt, ending=_ENDINGS.get(end.exit, "failed"), cause=cause))
    return attempts


def as_shares(seconds: Mapping[str, float]) -> list[TimeShare]:
    total = sum(seconds.values())
    return [TimeShare(purpose, x, x / total) for purpose, x in seconds.items()] if total else []


def step_shares(records: list[AttemptRecord]) -> list[TimeShare]:
    """Rank 0's time in training steps, over all attempts."""
    spent: defaultdict[str, float] = defaultdict(float)
    for record in records:
        for purpose, amount in _stages(record).items():
            spent[purpose] += amount
    return as_shares({purpose: x for purpose, x in spent.items() if x > 1e-6})


def shares(records: list[AttemptRecord]) -> list[TimeShare]:
    """Rank 0's time over all attempts, which is all that an earlier release's records tell."""
    spent: defaultdict[str, float] = defaultdict(float)
    for record in records:
        pauses = {x: y for x, y in record.seconds.items() if x not in ("training", *_IN_A_STEP)}
        parts = _stages(record) | pauses
        rest = record.updated - record.started - sum(parts.values())
        for purpose, amount in (parts | {"start-up and the rest": max(0.0, rest)}).items():
            spent[purpose] += amount
    if not any(record.seconds for record in records):
        return []
    ranked = sorted(spent.items(), key=lambda pair: -pair[1])
    return as_shares({purpose: x for purpose, x in ranked if x > 1e-6})


def _stages(record: AttemptRecord) -> dict[str, float]:
    training = record.seconds.get("training", 0.0)
    stages = {words: record.seconds.get(name, 0.0) for name, words in _IN_A_STEP.items()}
    # The host reads input while the device computes, so the stages may add up to more.
    scale = min(1.0, training / (sum(stages.values()) or 1.0))
    parts = {words: amount * scale for words, amount in stages.items()}
    return parts | {"update and the rest of a step": max(0.0, training - sum(parts.values()))}
