"""From a job and a profile to a request, with what Slurm and the site's MPI say of themselves."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from ringleader.launcher.backends.checks import uses_own_horovod
from ringleader.launcher.backends.slurm import sites
from ringleader.launcher.backends.slurm.resources import quote
from ringleader.launcher.backends.slurm.resources.request import (
    Request,
    given_options,
    job_environment,
    settle,
    share_of,
)
from ringleader.launcher.backends.slurm.resources.survey import Survey, read_survey
from ringleader.launcher.backends.slurm.script.shell import Shell
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.messages import tell
from ringleader.launcher.setup import installed
from ringleader.launcher.starters import mpi, pmi


class Planner:
    """It asks each question once, however many points a sweep has."""

    def __init__(self, sbatch_args: Sequence[str]) -> None:
        self._extra = sbatch_args
        self._site, self._survey = cache(_site), cache(read_survey)
        self._warn = cache(lambda text: tell(f"warning: {text}"))
        self._pmi_types, self._library = cache(mpi.pmi_types), cache(_library)

    def ranks_per_node(self, job: Job) -> int:
        site, survey, for_cpus = self._setting(job)
        return share_of(job.loaded, site, self._extra, survey, for_cpus).ranks

    def request(self, job: Job, spent: float) -> Request:
        """The job's site must have been located."""
        site, survey, for_cpus = self._setting(job)
        request = settle(job.loaded, site, self._extra, spent, survey, for_cpus)
        request = self._with_start(request, survey, job.directory)
        for text in quote.cautions(request):
            self._warn(text)
        return request

    def _setting(self, job: Job) -> tuple[sites.Site, Survey, bool]:
        site = self._site(job.resources.site or sites.GENERIC)
        cluster = given_options(job.resources, site, self._extra).get("--clusters")
        for_cpus = site.uses_own_python and uses_own_horovod(job) and _horovod_is_for_cpus()
        return site, self._survey(cluster), for_cpus

    def _with_start(self, request: Request, survey: Survey, directory: Path) -> Request:
        site, launcher = request.site, request.site.launcher
        if launcher.kind != "mpirun" and (launcher.kind, launcher.pmi) != ("srun", "auto"):
            return request
        # A job's folder, as the doctor's, may be its directory and not exist yet.
        where = directory if directory.is_dir() else None
        if launcher.kind == "mpirun":
            prefix = _prefix(request, inside=False)
            return (
                replace(request, mpirun=self._library(prefix, where).mpirun) if prefix else request
            )
        prefix, types = _prefix(request, inside=True), self._pmi_types()
        library = pmi.Library(asked=os.environ.get("SLURM_MPI_TYPE"))
        if prefix is not None:
            library = self._library(prefix, where)
        default = survey.settings.get("MpiDefault", "").strip("()").replace("null", "")
        # A script may be printed where there is no Slurm.
        offer = pmi.Offer(pmi.SLURMS_OWN if survey.silence and not types else types, default)
        choice = pmi.choose(offer, library, _why_not_mpirun(site))
        chosen = {"pmi": choice.pmi} if choice.pmi else {"kind": "mpirun"}
        site = site.model_copy(update={"launcher": launcher.model_copy(update=chosen)})
        return replace(request, site=site, start=choice, mpirun=library.mpirun)


def _site(reference: str) -> sites.Site:
    site = sites.load_site(reference)
    sites.warn_if_retired(site)
    return site


def _prefix(request: Request, inside: bool) -> tuple[str, ...] | None:
    """Words that run a command behind the site's set-up; None if that takes a compute node."""
    site, shell = request.site, Shell(request)
    if site.out_of_reach:
        return None
    # Its output goes nowhere, since a daemon that a step starts would hold a pipe open.
    setup = ["{", ":", *shell.setup(), "} >/dev/null 2>&1"]
    return tuple(shell.on_login_node(setup, shell.container() if inside else []))


def _library(prefix: Sequence[str], directory: Path | None) -> pmi.Library:
    return pmi.library(prefix, directory, job_environment())


def _why_not_mpirun(site: sites.Site) -> str | None:
    if site.container.prefix:
        return "its mpirun is inside the container"
    if site.launcher.flags or site.gpus.request == "srun":
        return f"the site {site.name} has options for srun, which mpirun would not take"
    return None


def _horovod_is_for_cpus() -> bool:
    found = installed.horovod()
    return bool(found and found.label and not found.label.for_gpus)
