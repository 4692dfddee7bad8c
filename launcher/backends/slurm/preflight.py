"""What is checked before a job enters the queue."""

import re
import subprocess
import tempfile
import textwrap
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from ringleader.cluster.answers import CheckAnswer
from ringleader.cluster.requests import CheckQuestion
from ringleader.configs.errors import UsageError
from ringleader.configs.units import counted
from ringleader.launcher.ask import Interpreter, NoAnswer, ask, own_interpreter
from ringleader.launcher.backends.checks import check_params, task_and_params
from ringleader.launcher.backends.slurm.continuation import script_call
from ringleader.launcher.backends.slurm.resources.request import Request
from ringleader.launcher.backends.slurm.script.shell import Shell
from ringleader.launcher.backends.slurm.script.steps import MARK
from ringleader.launcher.backends.slurm.sites import SetupStep, Site, SiteError
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.messages import tell
from ringleader.launcher.setup import installed

_SHOWN_LINES = 25
_HAS, _LACKS = "it has ringleader", "it lacks ringleader"
_PROBE = f"""
try:
    import {script_call.ENTRY}
    print({_HAS!r})
except (ImportError, SyntaxError):  # also where PYTHONPATH shows it to a Python that cannot run it
    print({_LACKS!r})
"""


@dataclass(frozen=True)
class _Trial:
    """How far a site's set-up got on this host."""

    step: str | None  # the one that it ended in
    lines: list[str]  # what was printed since then, or since the last step
    code: int


def check_site(request: Request, directory: Path, runs: int = 1) -> None:
    """Refuse more jobs than the site takes, and a set-up, container or Python that fails here."""
    site, most = request.site, request.site.limits.max_jobs
    if most and runs * request.links > most:
        raise UsageError(
            f"{counted(runs, 'run')} of {counted(request.links, 'job')} each are more than the "
            f"{most} jobs that the site {site.name} lets a user queue; submit fewer at a time"
        )
    if site.uses_own_python or site.compute_only:
        return
    trial = _try(request, directory)
    if trial.step:
        what, where = f"fails on this host at `{trial.step}`", "to the step"
    elif {_HAS, _LACKS}.isdisjoint(trial.lines) and not (site.out_of_reach or _has_hooks(site)):
        what, where = f"cannot start {Shell(request).python_name()} on this host", "to the profile"
    else:
        return
    said = "\n".join(trial.lines[-_SHOWN_LINES:]) or f"exit code {trial.code}, and no output"
    raise SiteError(
        f"the set-up of the site {site.name} {what}:\n{textwrap.indent(said, '  ')}",
        f"fix that, or add `compute_only: true` {where} if it works only on compute nodes",
    )


def lacks_ringleader(request: Request, directory: Path) -> bool:
    """Whether the site's own Python runs here, and is known not to have it."""
    site = request.site
    if site.uses_own_python or site.out_of_reach or _has_hooks(site):
        return False
    return _LACKS in _try(request, directory).lines


def check_task(job: Job, request: Request, unfinished: Collection[Path] = ()) -> None:
    """Import and build the task, and read its data, which also makes it download what it needs.

    What lies in the `unfinished` runs is left for the job to check.
    """
    run = None if job.fresh else job.folder.path
    question = CheckQuestion(job.source, request.ranks, run, unfinished=tuple(sorted(unfinished)))
    found = _check_there(job, request, question)
    for text in found.unchecked:
        tell(f"not checked: {text}")
    for text in found.warnings:
        tell(f"warning: {text}")
    if found.for_gpus is False and request.gpus_per_node and request.ranks > 1:
        raise UsageError(
            "the job asks for GPUs, but this Horovod was built for CPUs; `ringleader setup --gpu` "
            "builds one with NCCL, and resources.gpus_per_node=0 trains on the CPU"
        )


def check_later_points(jobs: Sequence[Job], request: Request) -> None:
    """The params of a sweep's points, where they differ from the first's."""
    others = [
        job for job in jobs if job.trains and task_and_params(job) != task_and_params(jobs[0])
    ]
    if not others:
        return
    with suppress(NoAnswer):
        if not request.site.out_of_reach:
            check_params(others, _site_interpreter(request), partial=True)
            return
    tell("not checked: the params of the later points (the site's Python does not run here)")


def _has_hooks(site: Site) -> bool:
    """They may stage data or build an environment, and run only in the job."""
    return any(lines for _, lines in site.hooks)


def _site_interpreter(request: Request, marked: bool = False) -> Interpreter:
    """The ranks' Python on this node, behind the site's modules, variables and container."""
    shell = Shell(replace(request, site=_with_image(request), guards_outside=False), marked)
    start = shell.on_login_node(shell.setup(), [shell.python()])
    return lambda arguments: [*start, *arguments]


def _with_image(request: Request) -> Site:
    """In a job Shifter takes its image from sbatch, and here from its own arguments."""
    site, prefix = request.site, request.site.container.prefix
    options = " ".join([*site.directives, *site.sbatch_args, *request.extra])
    images = re.findall(r"--image[= ]['\"]?([^\s'\"]+)", options)
    if not (images and prefix and Path(prefix[0]).name == "shifter"):
        return site
    named = {"prefix": [prefix[0], f"--image={images[-1]}", *prefix[1:]]}
    return site.model_copy(update={"container": site.container.model_copy(update=named)})


def _try(request: Request, directory: Path) -> _Trial:
    command = _site_interpreter(replace(request, site=_within_reach(request.site)), marked=True)
    # Not a pipe, which a daemon that a step starts would hold open.
    with tempfile.TemporaryFile("a+", errors="replace") as output:
        code = subprocess.call(
            command(["-c", _PROBE]),
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        output.seek(0)
        _, marked, rest = output.read().rpartition(MARK)
    step, _, said = rest.partition("\n") if marked else ("", "", rest)
    return _Trial(step or None, [line for line in said.splitlines() if line.strip()], code)


def _within_reach(site: Site) -> Site:
    """The site up to its first compute_only step, on which all that follows may depend."""
    if not site.out_of_reach:
        return site

    def leading(steps: list[SetupStep]) -> list[SetupStep]:
        return list(takewhile(lambda step: not step.compute_only, steps))

    setup, container = leading(site.setup), site.container
    enters = setup == site.setup and not container.srun_flags
    inside = {"setup": leading(container.setup)} if enters else {"setup": [], "prefix": []}
    return site.model_copy(
        update={"setup": setup, "container": container.model_copy(update=inside), "python": "true"}
    )


def _check_there(job: Job, request: Request, question: CheckQuestion) -> CheckAnswer:
    site = request.site
    if why := site.out_of_reach:
        return _check_here(job, request, question, why)
    try:
        there = replace(question, horovod=True, partial=_has_hooks(site))
        return _ask(job, there, _site_interpreter(request))
    except NoAnswer as error:
        if site.uses_own_python:
            raise
        if lacks_ringleader(request, job.directory):
            raise UsageError(
                f"the Python of the site {site.name} ({Shell(request).python_name()}) cannot "
                "import Ringleader; install it there with scripts/install_beside.py, or name "
                "another `python` in the site's profile"
            ) from None
        return _check_here(job, request, question, str(error).strip().splitlines()[-1])


def _check_here(job: Job, request: Request, question: CheckQuestion, why: str) -> CheckAnswer:
    tell(f"not checked: the environment of the site {request.site.name}, and its Horovod ({why})")
    if installed.package_folder("tensorflow") is None:
        return CheckAnswer(["the task, its params and its paths (no TensorFlow here)"])
    return _ask(job, replace(question, partial=True), own_interpreter)


def _ask(job: Job, question: CheckQuestion, python: Interpreter) -> CheckAnswer:
    return ask(question, lambda words: python(job.frozen(words)), job.directory)
