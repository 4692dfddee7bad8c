"""A run's jobs and launches, gathered from the records that each writer left.

Damaged records are passed over. A time is only ever compared with another of the same host.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ringleader.cluster.protocol import Exit, job_of
from ringleader.cluster.run import order
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import (
    MANIFEST,
    AttemptRecord,
    JobRecord,
    LaunchRecord,
    LaunchSummary,
    Manifest,
    RankRecord,
    RunRecord,
)


class RankRecords(Sequence[RankRecord]):
    """A launch's, by rank. There may be thousands, so they are read on first use."""

    def __init__(self, folder: RunFolder, launch: str) -> None:
        self._folder, self._launch = folder, launch

    def __getitem__(self, index: Any) -> Any:
        return self._records[index]

    def __len__(self) -> int:
        return len(self._records)

    @cached_property
    def _records(self) -> list[RankRecord]:
        folder, launch = self._folder, self._launch
        # Read before failures/ is listed, since a guard may be moving its record there.
        records = list(
            map(RankRecord.read_if_whole, (folder.launches / launch).glob("rank-*.json"))
        )
        records += map(RankRecord.read_if_whole, folder.failure_records(launch))
        ranks = {record.rank: record for record in records if record}
        return [ranks[rank] for rank in sorted(ranks)]


@dataclass(frozen=True)
class Launch:
    """One start of the ranks. Any of its records may be missing."""

    id: str
    ranks: Sequence[RankRecord]
    attempt: AttemptRecord | None = None  # its last, in a script with several fits
    record: LaunchRecord | None = None
    summary: LaunchSummary | None = None

    @property
    def is_command(self) -> bool:
        return any(rank.command for rank in self.ranks)

    @property
    def exits(self) -> list[Exit]:
        return [rank.exit for rank in self.ranks if rank.exit is not None]

    @property
    def stop_reason(self) -> str | None:
        return next(filter(None, (rank.stop_reason for rank in self.ranks)), None)

    @property
    def ranks_by_end(self) -> list[RankRecord]:
        """The first to fail comes first: by what its guard knew of others, then by its step."""
        if all(rank.after_another is None for rank in self.ranks):  # an earlier release's
            return sorted(self.ranks, key=lambda rank: rank.ended or 0)
        hosts = {rank.host: rank.rank for rank in reversed(self.ranks)}
        return sorted(
            self.ranks, key=lambda x: (bool(x.after_another), x.step, hosts[x.host], x.ended or 0)
        )

    @property
    def is_over(self) -> bool:
        """Whether anyone has recorded that. One that vanished looks like one that goes on."""
        return bool(self.summary or (self.record and self.record.ended is not None))

    @property
    def started(self) -> float:
        known = self.record or self.summary or self.attempt or next(iter(self.ranks), None)
        return known.started if known else 0.0

    @property
    def seconds(self) -> float:
        """How long it took, or else the least that it is known to have taken."""
        record, attempt = self.record, self.attempt
        if record and record.ended is not None:
            return max(0.0, record.ended - record.started)
        if self.summary:
            return self.summary.seconds
        lives = [max(x.started, x.terminated or 0, x.ended or 0) - x.started for x in self.ranks]
        lives.append(attempt.updated - attempt.started if attempt else 0.0)
        waits = [x.started - record.started for x in self.ranks if record and x.host == record.host]
        return max(0.0, min(waits, default=0.0)) + max(0.0, *lives)


@dataclass(frozen=True)
class History:
    """Everything is in the order in which it began."""

    names: list[str]  # of jobs and launches together
    jobs: list[JobRecord]
    launches: list[Launch]
    fits: list[list[AttemptRecord]]  # a task's run has one

    def launches_of(self, job: str) -> list[Launch]:
        return [launch for launch in self.launches if job_of(launch.id) == job]


def read_history(folder: RunFolder) -> History:
    fits, jobs = _attempts_by_fit(folder), _jobs(folder)
    attempts = {attempt.launch: attempt for fit in fits for attempt in fit}
    found = {*attempts, *(path.name for path in folder.launches.glob("*"))}
    found |= {path.name.removesuffix(".launch.json") for path in folder.jobs.glob("*.launch.json")}
    launches = {name: _launch(folder, name, attempts.get(name)) for name in found}

    def ordered(listed: Collection[str]) -> list[str]:
        began = {name: job.created for name, job in jobs.items() if name not in listed}
        began |= {name: launch.started for name, launch in launches.items() if name not in listed}
        return [*listed, *order.infer(began, list(attempts))]

    names = ordered(order.read_order(folder))
    if [name for name in names if name in attempts] != list(attempts):  # the list is damaged
        names = ordered(())
    return History(
        names,
        [jobs[name] for name in names if name in jobs],
        [launches[name] for name in names if name in launches],
        fits,
    )


def note_beginning(folder: RunFolder, name: str) -> None:
    """Put a launch or a job that is beginning after all that the folder knows of."""
    listed = order.read_order(folder)
    earlier = [x for x in read_history(folder).names if x not in listed and x != name]
    order.append(folder, [*earlier, name])


def read_launch(folder: RunFolder, launch: str) -> Launch:
    attempts = [x for fit in _attempts_by_fit(folder) for x in fit if x.launch == launch]
    return _launch(folder, launch, attempts[-1] if attempts else None)


def read_launches(folder: RunFolder, job: str | None = None) -> list[Launch]:
    """All launches, or one job's."""
    history = read_history(folder)
    return history.launches if job is None else history.launches_of(job)


def read_jobs(folder: RunFolder) -> list[JobRecord]:
    jobs, listed = _jobs(folder), order.read_order(folder)
    if len(jobs) > 1 and not jobs.keys() <= listed.keys():
        return read_history(folder).jobs
    return sorted(jobs.values(), key=lambda job: listed.get(job.id, 0))


def read_manifests(folder: RunFolder) -> list[Manifest]:
    """The readable manifests, oldest first. Resuming reports the others."""
    paths = (folder.checkpoint(step) / MANIFEST for step in folder.checkpoint_steps())
    return list(filter(None, map(Manifest.read_if_whole, paths)))


def read_attempts(folder: RunFolder) -> list[AttemptRecord]:
    """Of one `fit`. There are none if run.json is missing or damaged."""
    run = RunRecord.read_if_whole(folder.record)
    return run.attempts if run else []


def latest_fit(folder: RunFolder, history: History | None = None) -> tuple[int, RunFolder]:
    """The `fit` that a script began last, and its folder. Any other run is its own first."""
    fits = history.fits if history else _attempts_by_fit(folder)
    last = [attempts[-1].launch for attempts in fits]
    number = max(last.count(last[0]) if last else 0, 1)  # every launch goes through the first
    return number, folder.fit(number)


def _attempts_by_fit(folder: RunFolder) -> list[list[AttemptRecord]]:
    fits: list[list[AttemptRecord]] = []
    while attempts := read_attempts(folder.fit(len(fits) + 1)):
        fits.append(attempts)
    return fits


def _jobs(folder: RunFolder) -> dict[str, JobRecord]:
    return {job.id: job for job in map(JobRecord.read_if_whole, folder.job_records()) if job}


def _launch(folder: RunFolder, launch: str, attempt: AttemptRecord | None) -> Launch:
    record = LaunchRecord.read_if_whole(folder.launch_record(launch))
    summary = LaunchSummary.read_if_whole(folder.launch_summary(launch))
    return Launch(launch, RankRecords(folder, launch), attempt, record, summary)
