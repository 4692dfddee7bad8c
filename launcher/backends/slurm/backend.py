"""The Slurm back end: check a job, freeze it and queue it."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from ringleader.cluster.files import unused, write_atomically
from ringleader.cluster.run.ownership import BATCH_SCRIPT, refuse_unless_ours
from ringleader.cluster.run.saved_config import config_file
from ringleader.cluster.supervision.budget import seconds_spent
from ringleader.configs.errors import UsageError
from ringleader.launcher.ask import NoAnswer
from ringleader.launcher.backends.base import Quote, StartedJob
from ringleader.launcher.backends.checks import (
    check_command,
    check_params,
    task_and_params,
    uses_own_horovod,
)
from ringleader.launcher.backends.slurm import batch, commands, entries, preflight, sites
from ringleader.launcher.backends.slurm.directives import directives
from ringleader.launcher.backends.slurm.queued import QueuedJob
from ringleader.launcher.backends.slurm.request import Request, full_node, option_name, settle
from ringleader.launcher.jobs.job import Job, new_job_id
from ringleader.launcher.jobs.project import find_project
from ringleader.launcher.messages import say, table, tell
from ringleader.launcher.setup import installed
from ringleader.launcher.setup.install import ensure
from ringleader.launcher.starters import mpi
from ringleader.launcher.summary import program, short
from ringleader.launcher.target import Target


class Slurm:
    name, queues = entries.BACKEND, True
    query, cancel = staticmethod(entries.activity), staticmethod(entries.cancel_waiting)

    def __init__(self, target: Target = Target()) -> None:  # noqa: B008
        singleton = ["--dependency=singleton"] if target.exclusive else []
        self._sbatch_args = [*singleton, *target.sbatch_args]
        self._wait = target.wait
        self._site = cache(_completed_site)  # the points of a sweep ask Slurm only once
        self._lacks_ringleader: bool | None = None

    def render(self, *jobs: Job, limit: int | None = None) -> str:
        return batch.render([_with_site_located(job) for job in jobs], self.request(jobs), limit)

    def check(self, *jobs: Job) -> None:
        job, request = jobs[0], self.request(jobs[:1])
        if not (job.fresh and job.folder.is_run()):
            refuse_unless_ours(job.folder.batch_script, BATCH_SCRIPT)
        commands.rehearse(self.render(job), request.site.sbatch_args, job.directory)
        if job.code is None:
            find_project(job.loaded.config, job.directory, job.folder)
        preflight.warn(request)
        if job.is_command:
            check_command(job, request.site.uses_own_python)
        if request.site.uses_own_python and uses_own_horovod(job):
            ensure(tell)
        if job.trains:
            preflight.check_task(job, request)
        others = [other for other in jobs if task_and_params(other) != task_and_params(job)]
        try:
            check_params(others, preflight.site_interpreter(request), partial=True)
        except NoAnswer:
            tell("not checked: the params of the later points (the site's Python fails here)")

    def uses_srun(self, job: Job) -> bool:
        return self._site_of(job).launcher.kind == "srun"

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
        write_atomically(script, batch.render(jobs, request, throttle))
        name = new_job_id()
        queued = [
            QueuedJob(
                job,
                entries.open_job(job, name, request.ranks, self._sbatch_args),
                f"[{short(job.folder.path)}] " if jobs[1:] else "",
            )
            for job in jobs
        ]
        log = first.folder.slurm_log if throttle is None else script.with_suffix(".log")
        ids: list[str] = []
        try:
            for _ in range(request.links):
                ids.append(_submit(script, name, _options(request, log, ids), first.directory, ids))
                for index, one in enumerate(queued):
                    task = "" if throttle is None else f"_{index}"
                    one.record.slurm_job_ids.append(ids[-1] + task)
                    one.record.write(one.job.folder.job_record(name))
        except BaseException:
            commands.cancel(ids[::-1])
            for job in jobs if not ids else ():
                job.folder.job_record(name).unlink()
            raise
        rows = preflight.describe(request, queued[0].record.slurm_job_ids, len(jobs))
        if throttle is None:
            rows.append(("run folder", short(first.folder.path)))
        if throttle is None and not self._wait:
            rows.append(("follow", f"{program('ringleader')} logs -f {short(first.folder.path)}"))
        say(f"submitted job {ids[0]}" + (f", then {', '.join(ids[1:])}" if ids[1:] else ""))
        say(table(rows))
        return [*queued]

    def ranks_per_node(self, job: Job) -> int:
        return full_node(job.resources, self._site_of(job))

    def quote(self, job: Job, runs: int = 1) -> Quote:
        asked = self.request([job])
        cost = preflight.cost(asked, asked.time, runs)
        return Quote(asked.nodes, asked.gpus_per_node, asked.cpus_per_rank, asked.time, cost)

    def request(self, jobs: Sequence[Job]) -> Request:
        resources = [_with_site_located(job).resources for job in jobs]
        if any(own != resources[0] for own in resources):
            raise UsageError("the points of one job array cannot differ in their resources")
        site = self._site_of(jobs[0])
        # Each point's own hook lowers its limit to what that point has left.
        used = min(0.0 if job.fresh else seconds_spent(job.folder) for job in jobs)
        request = settle(jobs[0].loaded, site, self._sbatch_args, used)
        for job in jobs:
            if job.trains:
                job.loaded.check_ranks(request.ranks)
        if jobs[0].is_command and self._lacks_ringleader is None:
            self._lacks_ringleader = preflight.lacks_ringleader(request, jobs[0].directory)
        return replace(request, guards_outside=bool(self._lacks_ringleader))

    def _site_of(self, job: Job) -> sites.Site:
        reference = _with_site_located(job).resources.site or sites.GENERIC
        return self._site(reference, job.resources.partition, uses_own_horovod(job))


def _submit(script: Path, name: str, options: list[str], directory: Path, known: list[str]) -> str:
    try:
        return commands.submit(script, [name], options, directory)
    except commands.Unanswered as error:
        # A busy controller often takes the job all the same.
        if found := [job for job in commands.jobs_of(script) if job not in known]:
            return max(found, key=int)
        raise commands.Unanswered(
            f"{error}\nThe job may have been queued all the same, so its folder is kept. Look in "
            "`squeue --me` before you submit it again."
        ) from None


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


def _completed_site(reference: str, partition: str | None, own_horovod: bool) -> sites.Site:
    """The profile, with what it leaves open filled in from the cluster itself."""
    site = sites.load_site(reference)
    launcher, node = site.launcher, site.node
    if launcher.kind == "srun" and launcher.pmi == "auto":
        launcher = launcher.model_copy(update={"pmi": _pmi()})
    if node.gpus is None and not (site.uses_own_python and own_horovod and _horovod_is_for_cpus()):
        kinds = [kind for kind in commands.node_types(partition or site.partition) if kind.gpus]
        if kinds:
            gpus = max(kind.gpus for kind in kinds)
            cores = node.cores_per_gpu or min(kind.cpus // kind.gpus for kind in kinds)
            node = node.model_copy(update={"gpus": gpus, "cores_per_gpu": cores})
    return site.model_copy(update={"launcher": launcher, "node": node})


def _pmi() -> str:
    """PMIx, unless this Slurm and this MPI are known to want another."""
    offered = mpi.pmi_types()
    with suppress(UsageError):  # no mpirun is loaded here
        if suitable := mpi.suitable_pmi(offered, mpi.find_mpirun()):
            return suitable
    return "pmi2" if "pmi2" in offered and "pmix" not in offered else "pmix"


def _horovod_is_for_cpus() -> bool:
    found = installed.horovod()
    return bool(found and found.label and not found.label.for_gpus)


def _options(request: Request, log: Path, earlier: list[str]) -> list[str]:
    """For sbatch's command line: what a script that anyone may submit cannot say."""
    options = list(request.site.sbatch_args)
    outputs = [line for line in directives(request, "") if option_name(line[0]) == "--output"]
    if outputs == [["--output=slurm-%j.out"]]:
        # Slurm reads % and \ in a file name as patterns. The script opens its log itself.
        plain = set(str(log)).isdisjoint("%\\")
        options.append(f"--output={log if plain else os.devnull}")
    if earlier:
        options.append(f"--dependency=afterany:{':'.join(earlier)}")
    return options
