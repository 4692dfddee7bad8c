"""The one interface of a back end, and what all back ends do alike."""

import os
import socket
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import psutil

from ringleader.cluster import processes
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import note_beginning
from ringleader.cluster.run.records import JobRecord
from ringleader.cluster.supervision.status import Activity
from ringleader.cluster.supervision.verdict import Outcome
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.starters.pmi import Choice
from ringleader.launcher.target import Target


class StartedJob(Protocol):
    job: Job
    record: JobRecord

    def poll(self, seconds: float) -> Outcome | None:
        """How the job ended, if it does so within this time."""

    def kill(self) -> None:
        """End the job at once, unsaved."""


class Backend(Protocol):
    name: ClassVar[str]  # in job records
    queues: ClassVar[bool]  # its jobs wait for a scheduler, and outlive whoever started them
    after: Sequence[str]  # the run folders that its jobs wait for

    def __init__(self, target: Target) -> None: ...

    def render(self, *jobs: Job, limit: int | None = None) -> str:
        """What `start`, or with a `limit` `start_many`, would run. Changes nothing."""

    def check(self, *jobs: Job) -> None:
        """Raise UsageError for what can be known to fail, before anything is written."""

    def uses_srun(self, job: Job) -> bool:
        """For advice about an MPI that did not start."""

    def divided(self, parts: int) -> list[Self]:
        """At most so many back ends that can each run a job at once, on resources of their own."""

    def start(self, job: Job) -> StartedJob:
        """Start the job in its prepared folder."""

    def start_many(self, jobs: Iterable[Job], limit: int) -> Iterator[list[StartedJob]]:
        """Start the jobs in groups, at most `limit` running at once.

        The caller asks for a group once the one before has ended. Taking a job prepares its folder.
        """

    @staticmethod
    def query(folder: RunFolder, record: JobRecord, sparing: bool = False) -> Activity:
        """`sparing`: do not trouble a scheduler about a job that has said that it is over."""

    @staticmethod
    def cancel(record: JobRecord) -> None:
        """Withdraw what waits. What runs is stopped by a request, and so has the time to save."""


@dataclass(frozen=True)
class Quote:
    """What a scheduler would be asked for."""

    nodes: int
    gpus_per_node: int
    cpus_per_rank: int | None
    seconds: float | None
    cost: str


class QueueingBackend(Backend, Protocol):
    """A back end that queues, as a scaling study needs it to size its jobs."""

    def ranks_per_node(self, job: Job) -> int:
        """How many ranks fill one node, whatever the job's size."""

    def quote(self, job: Job, runs: int = 1) -> Quote: ...

    def start_of_ranks(self, job: Job) -> Choice | None:
        """None where the job's profile leaves no choice."""

    def draft_profile(self) -> tuple[str, str]:
        """The cluster's name and a profile's text. Raises UsageError if the scheduler is silent."""


def new_record(job: Job, name: str, backend: str, ranks: int, **more: Any) -> JobRecord:
    record = JobRecord(
        id=name,
        backend=backend,
        created=time.time(),
        directory=str(job.directory),
        ranks=ranks,
        host=socket.gethostname(),
        pid=os.getpid(),
        pid_started=psutil.Process().create_time(),
        **more,
    )
    note_beginning(job.folder, name)
    record.write(job.folder.job_record(name))
    return record


def launcher_activity(folder: RunFolder, record: JobRecord, sparing: bool = False) -> Activity:
    """Of a job that lasts only as long as the process that made it."""
    if folder.job_end(record.id).exists():  # that may live on, as a sweep does
        return Activity("over")
    if record.host != socket.gethostname() or record.pid is None or record.pid_started is None:
        return Activity("unknown")
    # Once its ranks hold the lease, the run counts as running.
    return Activity("pending" if processes.is_alive(record.pid, record.pid_started) else "over")
