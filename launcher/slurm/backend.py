"""The Slurm back end: check a job, freeze it, queue it and, if asked, follow it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import write_atomically
from ringleader.cluster.run.ownership import BATCH_SCRIPT, config_file, refuse_unless_ours
from ringleader.configs.errors import UsageError
from ringleader.launcher import sites
from ringleader.launcher.ask import Interpreter
from ringleader.launcher.console import say, table, tell
from ringleader.launcher.horovod import installed
from ringleader.launcher.horovod.install import ensure
from ringleader.launcher.jobs import mpi
from ringleader.launcher.jobs.job import Job, new_job_id
from ringleader.launcher.jobs.program import check_command, uses_own_horovod
from ringleader.launcher.jobs.project import find_project
from ringleader.launcher.slurm import batch, commands, entries, preflight
from ringleader.launcher.slurm.directives import directives
from ringleader.launcher.slurm.follow import Followed, follow
from ringleader.launcher.slurm.request import Request, full_node, option_name, settle
from ringleader.launcher.summary import program, short


class Slurm:
    def __init__(self, sbatch_args: Sequence[str] = (), wait: bool = False) -> None:
        self._sbatch_args = sbatch_args
        self._wait = wait
        self._site = cache(_completed_site)  # the points of a sweep ask Slurm only once
        self._lacks_ringleader: bool | None = None

    def render(self, job: Job) -> str:
        job = _with_site_located(job)
        return batch.render([job], self.request([job]))

    def render_array(self, jobs: Sequence[Job], throttle: int, folder: Path) -> str:
        jobs = [_with_site_located(job) for job in jobs]
        return batch.render(jobs, self.request(jobs), throttle)

    def interpreter(self, job: Job) -> Interpreter:
        """The Python that the job's ranks would use, for `ask`."""
        return preflight.site_interpreter(self.request([job]))

    def check(self, job: Job) -> None:
        job = _with_site_located(job)
        request = self.request([job])
        if not (job.fresh and job.folder.is_run()):
            refuse_unless_ours(job.folder.batch_script, BATCH_SCRIPT)
        commands.rehearse(batch.render([job], request), request.site.sbatch_args, job.directory)
        if job.code is None:
            find_project(job.loaded.config, job.directory, job.folder)
        preflight.warn(request)
        if job.is_command:
            check_command(job, request.site.uses_own_python)
        if request.site.uses_own_python and uses_own_horovod(job):
            ensure(tell)
        if job.trains:
            preflight.check_task(job, request)

    def start(self, job: Job) -> Exit:
        return self._start([job], job.folder.batch_script, None)

    def start_array(self, jobs: Sequence[Job], throttle: int, folder: Path) -> Exit:
        """Queue prepared jobs as one array, of which `throttle` run at a time."""
        return self._start(jobs, folder / "array.sbatch", throttle)

    def _start(self, jobs: Sequence[Job], script: Path, throttle: int | None) -> Exit:
        jobs = [_with_site_located(job) for job in jobs]
        request, first = self.request(jobs), jobs[0]
        write_atomically(script, batch.render(jobs, request, throttle))
        name = new_job_id()
        followed = [
            Followed(job, entries.open_job(job, name, request.ranks, self._sbatch_args))
            for job in jobs
        ]
        log = first.folder.slurm_log if throttle is None else script.with_suffix(".log")
        ids: list[str] = []
        try:
            for _ in range(request.links):
                ids.append(_submit(script, name, _options(request, log, ids), first.directory, ids))
                for index, one in enumerate(followed):
                    task = "" if throttle is None else f"_{index}"
                    one.record.slurm_job_ids.append(ids[-1] + task)
                    one.record.write(one.folder.job_record(name))
        except BaseException:
            commands.cancel(ids[::-1])
            for job in jobs if not ids else ():
                job.folder.job_record(name).unlink()
            raise
        rows = preflight.describe(request, followed[0].record.slurm_job_ids, len(jobs))
        if throttle is None:
            rows.append(("run folder", short(first.folder.path)))
        if throttle is None and not self._wait:
            rows.append(("follow", f"{program('ringleader')} logs -f {short(first.folder.path)}"))
        say(f"submitted job {ids[0]}" + (f", then {', '.join(ids[1:])}" if ids[1:] else ""))
        say(table(rows))
        return follow(followed) if self._wait else Exit.FINISHED

    def ranks_per_node(self, job: Job) -> int:
        """How many ranks fill one of the site's nodes, whatever the job's size."""
        return full_node(job.resources, self._site_of(_with_site_located(job)))

    def request(self, jobs: Sequence[Job]) -> Request:
        jobs = [_with_site_located(job) for job in jobs]
        resources = jobs[0].resources
        if any(job.resources != resources for job in jobs):
            raise UsageError("the points of one job array cannot differ in their resources")
        site = self._site_of(jobs[0])
        # Each point's own bookkeeping lowers its limit to what that point has left.
        used = min(0.0 if job.fresh else entries.seconds_used(job.folder) for job in jobs)
        request = settle(jobs[0].loaded, site, self._sbatch_args, used)
        for job in jobs:
            if job.trains:
                job.loaded.check_ranks(request.ranks)
        if jobs[0].is_command and self._lacks_ringleader is None:
            self._lacks_ringleader = preflight.lacks_ringleader(request, jobs[0].directory)
        return replace(request, guards_outside=bool(self._lacks_ringleader))

    def _site_of(self, job: Job) -> sites.Site:
        reference = job.resources.site or sites.GENERIC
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
