"""The Slurm back end: check a job, freeze it and queue it."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, Self

from ringleader.cluster.files import unused, write_atomically
from ringleader.cluster.run.history import read_jobs
from ringleader.cluster.run.ownership import BATCH_SCRIPT, refuse_unless_ours
from ringleader.cluster.run.saved_config import config_file
from ringleader.cluster.run.stop_requests import request_stop
from ringleader.cluster.supervision import pipeline
from ringleader.cluster.supervision.budget import seconds_spent
from ringleader.configs.errors import UsageError
from ringleader.launcher.backends.base import Quote, StartedJob
from ringleader.launcher.backends.checks import check_command, uses_own_horovod
from ringleader.launcher.backends.slurm import (
    commands,
    dependencies,
    draft,
    entries,
    preflight,
    sites,
)
from ringleader.launcher.backends.slurm.planning import Planner
from ringleader.launcher.backends.slurm.queued import QueuedJob, Rounds
from ringleader.launcher.backends.slurm.resources import quote
from ringleader.launcher.backends.slurm.resources.request import Request, given_options
from ringleader.launcher.backends.slurm.sbatch_options import option_name
from ringleader.launcher.backends.slurm.script import batch
from ringleader.launcher.backends.slurm.script.directives import directives
from ringleader.launcher.jobs.job import Job, new_job_id
from ringleader.launcher.jobs.project import find_project
from ringleader.launcher.messages import say, table, tell
from ringleader.launcher.outage import Unanswered
from ringleader.launcher.setup.install import ensure
from ringleader.launcher.starters.pmi import Choice
from ringleader.launcher.summary import program, short
from ringleader.launcher.target import Target


class Slurm:
    name, queues = entries.BACKEND, True
    query, cancel = staticmethod(dependencies.activity), staticmethod(entries.cancel_waiting)

    def __init__(self, target: Target = Target()) -> None:  # noqa: B008
        singleton = ["--dependency=singleton"] if target.exclusive else []
        self._sbatch_args = [*singleton, *target.sbatch_args]
        self._wait = target.wait
        self._planner = Planner(self._sbatch_args)
        self._lacks_ringleader: bool | None = None
        self.after: Sequence[str] = [os.path.abspath(path) for path in target.after]
        self._awaited = dependencies.Awaited.of(target.after, target.after_any)

    def render(self, *jobs: Job, limit: int | None = None) -> str:
        request = self.request(jobs)
        options = given_options(jobs[0].resources, request.site, request.extra)
        self._awaited.refuse_conflicts([job.folder for job in jobs], options)
        located = [_with_site_located(job) for job in jobs]
        return batch.render(located, request, limit, self._awaited)

    def check(self, *jobs: Job) -> None:
        job, request = jobs[0], self.request(jobs[:1])
        if not (job.fresh and job.folder.is_run()):
            refuse_unless_ours(job.folder.batch_script, BATCH_SCRIPT)
        commands.rehearse(self.render(job), request.site.sbatch_args, job.directory)
        quote.refuse_if_in_doubt(request)
        preflight.check_site(request, job.directory, len(jobs))
        if job.code is None:
            find_project(job.loaded.config, job.directory, job.folder)
        quote.warn(request)
        if job.is_command:
            check_command(job, request.site.uses_own_python)
        if request.site.uses_own_python and uses_own_horovod(job):
            ensure(tell)
        if job.trains:
            preflight.check_task(job, request, pipeline.unfinished(self.after))
        preflight.check_later_points(jobs, request)

    def uses_srun(self, job: Job) -> bool:
        return self.request([job]).site.launcher.kind == "srun"

    def divided(self, parts: int) -> list[Self]:
        """An array has its own limit."""
        return [self]

    def start(self, job: Job) -> StartedJob:
        return self._start([job], job.folder.batch_script, None)[0]

    def start_many(self, jobs: Iterable[Job], limit: int) -> Iterator[list[StartedJob]]:
        """As one job array."""
        if jobs := list(jobs):
            name = f"sweep-{time.strftime('%Y%m%d-%H%M%S')}"
            folder = unused(jobs[0].folder.path.with_name(name))
            yield self._start(jobs, folder / "array.sbatch", limit)

    def _start(self, jobs: Sequence[Job], script: Path, throttle: int | None) -> list[StartedJob]:
        jobs = [_with_site_located(job) for job in jobs]
        request, first = self.request(jobs), jobs[0]
        # Again, since checking takes a while.
        self._awaited = awaited = dependencies.Awaited.of(self.after, self._awaited.after_any)
        write_atomically(script, self.render(*jobs, limit=throttle))
        waits: dict[str, Any] = {
            "after": self.after,
            "after_any": awaited.after_any,
            "waited_for": awaited.known_ids,
        }
        name, rounds = new_job_id(), Rounds()
        queued = [
            QueuedJob(
                job,
                entries.open_job(job, name, request.ranks, self._sbatch_args, **waits),
                rounds,
                f"[{short(job.folder.path)}] " if jobs[1:] else "",
            )
            for job in jobs
        ]
        log = first.folder.slurm_log if throttle is None else script.with_suffix(".log")
        ids: list[str] = []
        cluster = awaited.cluster
        earlier = [one for job in read_jobs(first.folder) for one in job.slurm_job_ids]
        try:
            for _ in range(request.links):
                options = _options(request, log, ids, cluster)
                known = [*earlier, *ids]
                link = commands.submit(script, [name, *ids[-1:]], options, first.directory, known)
                ids.append(link.id)
                cluster = link.cluster
                for index, one in enumerate(queued):
                    task = "" if throttle is None else f"_{index}"
                    one.record.slurm_job_ids.append(link.id + task)
                    one.record.slurm_cluster = cluster
                    one.record.write(one.job.folder.job_record(name))
        except BaseException as error:
            for job in jobs:
                if ids:  # in case Slurm does not hear of the cancelling
                    request_stop(job.folder, name, "its chain could not be queued")
                elif isinstance(error, UsageError | Unanswered):
                    job.folder.job_record(name).unlink()
                else:  # as after Ctrl-C; a controller that wakes up may yet queue it
                    request_stop(job.folder, name, "submit ended before Slurm had answered")
                    job.folder.job_end(name).touch()
            commands.cancel(queued[0].record.model_copy(update={"slurm_job_ids": ids}))
            raise
        for job, run in product(jobs, awaited.live):
            pipeline.enlist(job.folder, run)
        rows = quote.describe(request, queued[0].record.slurm_job_ids, len(jobs), cluster)
        if awaited.live:
            rows.append(("waits for", ", ".join(short(run.path) for run in awaited.live)))
        if throttle is None:
            rows.append(("run folder", short(first.folder.path)))
        if throttle is None and not self._wait:
            rows.append(("follow", f"{program('ringleader')} logs -f {short(first.folder.path)}"))
        then = f", then {', '.join(ids[1:])}" if ids[1:] else ""
        say(f"submitted job {ids[0]}{then}" + (f" on cluster {cluster}" if cluster else ""))
        say(table(rows))
        return [*queued]

    def ranks_per_node(self, job: Job) -> int:
        return self._planner.ranks_per_node(_with_site_located(job))

    def quote(self, job: Job, runs: int = 1) -> Quote:
        asked = self.request([job])
        cost = quote.cost(asked, asked.time, runs)
        gpus = asked.share.billed_gpus or asked.gpus_per_node
        return Quote(asked.nodes, gpus, asked.cpus_per_rank, asked.time, cost)

    def start_of_ranks(self, job: Job) -> Choice | None:
        return self.request([job]).start

    def draft_profile(self) -> tuple[str, str]:
        return draft.of_this_cluster()

    def request(self, jobs: Sequence[Job]) -> Request:
        resources = [_with_site_located(job).resources for job in jobs]
        if any(own != resources[0] for own in resources):
            raise UsageError("the points of one job array cannot differ in their resources")
        # Each point's own hook lowers its limit to what that point has left.
        used = min(0.0 if job.fresh else seconds_spent(job.folder) for job in jobs)
        request = self._planner.request(_with_site_located(jobs[0]), used)
        for job in jobs:
            if job.trains:
                job.loaded.check_ranks(request.ranks)
        if jobs[0].is_command and self._lacks_ringleader is None:
            self._lacks_ringleader = preflight.lacks_ringleader(request, jobs[0].directory)
        return replace(request, guards_outside=bool(self._lacks_ringleader))


def _with_site_located(job: Job) -> Job:
    """A site's file is relative to the file that names it, and `resume` must find it again."""
    loaded, reference = job.loaded, job.resources.site
    if reference is None:
        return job
    key = ("resources", "site")
    named_in = Path(loaded.document.where(key).rpartition(":")[0])
    # A run's own config.yaml only repeats what was typed in the working directory.
    beside = named_in.is_file() and named_in != config_file(job.folder)
    try:
        site = sites.locate(reference, named_in.parent if beside else job.directory)
    except UsageError as error:
        raise loaded.document.error(key, str(error)) from None
    resources = job.resources.model_copy(update={"site": site})
    config = loaded.config.model_copy(update={"resources": resources})
    return replace(job, loaded=replace(loaded, config=config))


def _options(request: Request, log: Path, earlier: list[str], cluster: str) -> list[str]:
    """For sbatch's command line: what a script that anyone may submit cannot say."""
    options = list(request.site.sbatch_args)
    outputs = [line for line in directives(request, "") if option_name(line[0]) == "--output"]
    if outputs == [["--output=slurm-%j.out"]]:
        # Slurm reads % and \ in a file name as patterns. The script opens its log itself.
        plain = set(str(log)).isdisjoint("%\\")
        options.append(f"--output={log if plain else os.devnull}")
    if cluster:  # of those that --clusters names, the one that has the job before
        options.append(f"--clusters={cluster}")
    if earlier:
        options.append(f"--dependency={dependencies.after_any(earlier)}")
    return options
