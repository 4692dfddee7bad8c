"""Jobs whose ranks this process starts."""

import shlex
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from ringleader.cluster.run.records import JobRecord
from ringleader.cluster.supervision.budget import refuse_if_used_up
from ringleader.configs.loader import resolved_text
from ringleader.launcher import program_start
from ringleader.launcher.backends.base import StartedJob, launcher_activity, new_record
from ringleader.launcher.backends.checks import check_command, check_params, uses_own_horovod
from ringleader.launcher.backends.local.supervisor import Supervisor
from ringleader.launcher.jobs.job import Job, new_job_id
from ringleader.launcher.jobs.snapshot import git_commit
from ringleader.launcher.messages import tell
from ringleader.launcher.setup.install import ensure
from ringleader.launcher.starters.choice import Starter, choose_starter
from ringleader.launcher.starters.shares import divide
from ringleader.launcher.target import Target


class Local:
    name, queues = "local", False
    after: Sequence[str] = ()
    query = staticmethod(launcher_activity)

    def __init__(self, target: Target, share: Starter | None = None) -> None:
        self._made: float | None = time.monotonic()
        self._starter = share or choose_starter(target.ranks, target.hosts, target.hostfile, target)
        self._target = target

    def divided(self, parts: int) -> list[Self]:
        ranks = self._starter.ranks if self._target.names_ranks else None
        return [type(self)(self._target, share) for share in divide(self._starter, ranks, parts)]

    def render(self, *jobs: Job, limit: int | None = None) -> str:
        start = [*self._starter.command(), sys.executable]
        return "\n".join(shlex.join([*start, *job.command()]) for job in jobs)

    def check(self, *jobs: Job) -> None:
        for job in jobs:
            if job.trains:
                job.loaded.check_ranks(self._starter.ranks)
        self._starter.check(jobs[0])
        for job in jobs:
            if job.is_command:
                check_command(job)
                if not job.fresh:
                    refuse_if_used_up(job.folder, job.resources)
        if any(map(uses_own_horovod, jobs)):
            ensure(tell)
        if jobs[1:]:  # a lone job's own ranks tell as soon
            check_params(jobs)

    def uses_srun(self, job: Job) -> bool:
        return self._starter.uses_srun

    def start(self, job: Job) -> StartedJob:
        if self._target.verbose:
            tell(self.render(job))
        facts = {"options": self._starter.options(), "git_commit": git_commit(job.directory)}
        record = new_record(job, new_job_id(), self.name, self._starter.ranks, **facts)
        job.folder.job_config(record.id).write_text(resolved_text(job.loaded.config), "utf-8")
        # The checks are the first job's to account for.
        checked, self._made = time.monotonic() - self._made if self._made else 0.0, None
        return Supervisor(job, record, self._starter, program_start.claim() or checked)

    def start_many(self, jobs: Iterable[Job], limit: int) -> Iterator[list[StartedJob]]:
        return ([self.start(job)] for job in jobs)

    @staticmethod
    def cancel(record: JobRecord) -> None:
        """Nothing waits here."""
