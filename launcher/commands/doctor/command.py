"""Examining this host, and then real ranks, started as training would start them."""

import io
import json
import os
import secrets
import shutil
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import asdict, replace
from pathlib import Path

import typer

from ringleader.cluster.answers import Examination
from ringleader.cluster.protocol import Exit
from ringleader.cluster.requests import ExamineRequest
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_launches
from ringleader.cluster.run.ownership import without_empty_parents
from ringleader.cluster.supervision.status import last_outcome
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load
from ringleader.launcher.api import control
from ringleader.launcher.api.launch import launch
from ringleader.launcher.backends.base import Backend
from ringleader.launcher.backends.registry import backend_for, scheduler_for
from ringleader.launcher.backends.slurm import sites
from ringleader.launcher.commands.doctor import here, ranks, site
from ringleader.launcher.commands.doctor.findings import Finding, in_order, render
from ringleader.launcher.commands.follow import follow
from ringleader.launcher.commands.options import ANYWHERE, AsJson, placed, without
from ringleader.launcher.console import show
from ringleader.launcher.gpus import count_gpus
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.messages import tell
from ringleader.launcher.starters.schedulers import in_job
from ringleader.launcher.summary import short
from ringleader.launcher.target import Target

# The ranks need a config only for its resources and its watchdog. No task is ever loaded.
_SOURCE = (
    "quickstart",
    "name=doctor",
    "description=left by a `ringleader doctor` that failed; it may be deleted",
    "resources.time=00:10:00",
    "resources.max_total_time=00:10:00",
    "resources.max_restarts=0",
    "resources.save_margin=30 s",
    "watchdog.timeout=1 min",
    "watchdog.startup_timeout=5 min",
)


@placed(without(ANYWHERE, "after"))
def doctor(target: Target, as_json: AsJson = False) -> None:
    """Diagnose the installation, the GPUs and the network, on this host or on a cluster."""
    findings = examine(target)
    show(json.dumps(list(map(asdict, findings)), indent=2) if as_json else render(findings))
    if any(finding.level == "problem" for finding in findings):
        raise typer.Exit(Exit.FAILED)


def examine(target: Target) -> list[Finding]:
    target = _completed(target)
    backend, job = backend_for(target), _job(target)
    findings = [site.profile(job.resources.site), _start_of_ranks(job, target)]
    if not target.queued:
        findings.append(here.driver())
    if not (target.queued and _brings_software(job.resources.site)):
        findings += here.software()
    if any(finding.level == "problem" for finding in findings):
        return in_order([*findings, *here.tensorflow_loads()])
    with without_empty_parents(job.folder.path):
        return in_order([*findings, *_on_ranks(job, backend, target)])


def _start_of_ranks(job: Job, target: Target) -> Finding:
    if not target.queued:
        return here.start_of_ranks()
    if choice := scheduler_for(target).start_of_ranks(job):
        return here.of_choice(choice)
    return Finding("PMI", "ok", "the site profile chooses the launcher and its PMI")


def _brings_software(chosen: str | None) -> bool:
    """Whether the ranks get modules or a container, of which this shell knows nothing."""
    with suppress(UsageError):  # which the back end reports
        return chosen is not None and not sites.load_site(chosen).uses_own_python
    return True


def _completed(target: Target) -> Target:
    if target.queued:
        return replace(target, wait=True, site=target.site and sites.locate(target.site, Path()))
    if target.names_ranks or "SLURM_JOB_ID" in os.environ or in_job():
        return target
    return replace(target, ranks=count_gpus() or 2)  # one rank alone would send nothing


def _job(target: Target) -> Job:
    source = (*_SOURCE, *target.overrides())
    loaded = load(source[0], source[1:])
    # Among the runs, since that is the file system which the hosts have to share.
    folder = RunFolder.at(loaded.runs / f"doctor-{secrets.token_hex(4)}")
    # With the folder as its working directory, a Slurm job has no code to freeze.
    return Job(loaded, source, folder, ExamineRequest(), directory=folder.path)


def _on_ranks(job: Job, backend: Backend, target: Target) -> list[Finding]:
    folder, keep, queued = job.folder, False, backend.queues
    try:
        folder.create()
        tell("submitting a short job" if queued else "starting ranks for an all-reduce")
        # The findings tell of a failure better than the back end does.
        with (
            redirect_stdout(sys.stderr if queued else io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            (code,) = follow([launch(job, backend)], target).exits
        if code == Exit.STOPPED:
            raise KeyboardInterrupt
        found = Examination.read(folder.examination)
        findings = ranks.of_examination(found) if found else []
        if keep := code != Exit.FINISHED:
            findings.append(_of_ending(folder, backend.uses_srun(job)))
        return findings
    except sites.SiteError as error:
        return [Finding("site", "problem", error.cause, error.remedy)]
    except UsageError as error:
        if queued:
            raise
        remedy = "fix that, or choose other hosts with -H, and run the doctor again"
        return [Finding("MPI", "problem", str(error), remedy)]
    finally:
        if keep:
            tell(f"the ranks' full output is in {short(folder.logs)}")
        else:
            shutil.rmtree(folder.path, ignore_errors=True)


def _of_ending(folder: RunFolder, by_srun: bool) -> Finding:
    outcome = last_outcome(folder, control.activity(folder))
    if (failure := outcome.failure) is None:
        text = f"the job ended early ({outcome.stop_reason})"
        return Finding("all-reduce", "problem", text, "try again, with a longer --time")
    if not read_launches(folder) and folder.slurm_log.exists():
        output = folder.slurm_log.read_text(errors="replace")
        failure = failure.model_copy(update={"details": output})
    return ranks.of_failure(failure, by_srun)
