"""A run's jobs and launches, gathered from the records that each writer left."""

from contextlib import suppress
from dataclasses import dataclass

from ringleader.cluster.protocol import Exit, job_of
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.json_record import DamagedRecord
from ringleader.cluster.run.records import (
    MANIFEST,
    AttemptRecord,
    JobRecord,
    LaunchRecord,
    Manifest,
    RankRecord,
    RunRecord,
)


@dataclass(frozen=True)
class Launch:
    """One start of the ranks. Any of its records may be missing."""

    id: str
    ranks: list[RankRecord]
    attempt: AttemptRecord | None = None
    record: LaunchRecord | None = None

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
    def times(self) -> list[float]:
        times: list[float | None] = [None]
        for rank in self.ranks:
            times += [rank.started, rank.terminated, rank.ended]
        if self.attempt:
            times += [self.attempt.started, self.attempt.updated]
        if self.record:
            times += [self.record.started, self.record.ended]
        return sorted(time for time in times if time is not None) or [0.0]

    @property
    def seconds(self) -> float:
        return self.times[-1] - self.times[0]


def read_launch(folder: RunFolder, launch: str) -> Launch:
    return _launch(folder, launch, _attempts(folder))


def read_launches(folder: RunFolder, job: str | None = None) -> list[Launch]:
    """All launches, or one job's, in the order in which they ended."""
    attempts = _attempts(folder)
    names = {*attempts, *(path.name for path in folder.launches.glob("*"))}
    names |= {path.name.removesuffix(".launch.json") for path in folder.jobs.glob("*.launch.json")}
    wanted = [name for name in names if job in (None, job_of(name))]
    return sorted((_launch(folder, name, attempts) for name in wanted), key=lambda x: x.times[-1])


def read_jobs(folder: RunFolder) -> list[JobRecord]:
    jobs = filter(None, map(JobRecord.read, folder.job_records()))
    return sorted(jobs, key=lambda job: job.created)


def read_manifests(folder: RunFolder) -> list[Manifest]:
    """The readable manifests, oldest first. Resuming reports the others."""
    manifests = []
    for step in folder.checkpoint_steps():
        with suppress(DamagedRecord):
            manifests.append(Manifest.read(folder.checkpoint(step) / MANIFEST))
    return list(filter(None, manifests))


def latest_fit(folder: RunFolder) -> tuple[int, RunFolder]:
    """The `fit` that a script began last, and its folder. Any other run is its own first."""
    last = [attempts[-1].launch for attempts in _attempts_by_fit(folder)]
    number = max(last.count(last[0]) if last else 0, 1)  # every launch goes through the first
    return number, folder.fit(number)


def _attempts_by_fit(folder: RunFolder) -> list[list[AttemptRecord]]:
    fits: list[list[AttemptRecord]] = []
    while (run := RunRecord.read(folder.fit(len(fits) + 1).record)) and run.attempts:
        fits.append(run.attempts)
    return fits


def _attempts(folder: RunFolder) -> dict[str, AttemptRecord]:
    """Each launch's last."""
    return {attempt.launch: attempt for fit in _attempts_by_fit(folder) for attempt in fit}


def _launch(folder: RunFolder, launch: str, attempts: dict[str, AttemptRecord]) -> Launch:
    ranks = {}
    for path in (*(folder.launches / launch).glob("rank-*.json"), *folder.failure_records(launch)):
        with suppress(DamagedRecord):  # its guard is writing it, or was killed while it did
            if record := RankRecord.read(path):
                ranks[record.rank] = record
    by_rank = [ranks[rank] for rank in sorted(ranks)]
    record_path = folder.launch_record(launch)
    return Launch(launch, by_rank, attempts.get(launch), LaunchRecord.read(record_path))
