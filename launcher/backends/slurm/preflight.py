"""What is checked and told before a job enters the queue."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from ringleader.cluster.answers import CheckAnswer
from ringleader.cluster.requests import CheckQuestion
from ringleader.configs.errors import UsageError
from ringleader.configs.units import counted, in_words
from ringleader.launcher.ask import Interpreter, NoAnswer, ask, own_interpreter
from ringleader.launcher.backends.slurm import commands
from ringleader.launcher.backends.slurm.request import WARNING_JITTER_SECONDS, Request
from ringleader.launcher.backends.slurm.shell import Shell
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.messages import tell
from ringleader.launcher.setup import installed

_START_UP_SECONDS = 60
_NOT_FOUND = 86
_PROBE = f"""
try:
    import ringleader.cluster
except ImportError as error:
    raise SystemExit({_NOT_FOUND} if str(error.name).startswith("ringleader") else 1)
"""


def site_interpreter(request: Request) -> Interpreter:
    """The ranks' Python on this node, behind the site's modules, variables and container."""
    shell = Shell(request)
    # The run folder may not exist yet, and a container refuses to bind what is missing.
    script = "\n".join(['run="$PWD"', *shell.setup(), f'exec {shell.python()} "$@"'])
    login = ["-l"] if request.site.login_shell else []
    return lambda arguments: ["bash", *login, "-c", script, "bash", *arguments]


def lacks_ringleader(request: Request, directory: Path) -> bool:
    """Whether the site's own Python runs here, and is known not to have it."""
    site = request.site
    if site.uses_own_python or site.container.srun_flags or _has_hooks(request):
        return False
    command = site_interpreter(request)(["-c", _PROBE])
    done = subprocess.run(command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True)
    return done.returncode == _NOT_FOUND


def _has_hooks(request: Request) -> bool:
    """They may stage data or build an environment, and run only in the job."""
    return any(lines for _, lines in request.site.hooks)


def check_task(job: Job, request: Request) -> None:
    """Import and build the task, and read its data, which also makes it download what it needs."""
    found = _check_there(job, request)
    for text in found.unchecked:
        tell(f"not checked: {text}")
    for text in found.warnings:
        tell(f"warning: {text}")
    if found.for_gpus is False and request.gpus_per_node and request.ranks > 1:
        raise UsageError(
            "the job asks for GPUs, but this Horovod was built for CPUs; `ringleader setup --gpu` "
            "builds one with NCCL, and resources.gpus_per_node=0 trains on the CPU"
        )


def warn(request: Request) -> None:
    for note in request.site.notes:
        tell(f"note: {note}")
    working = request.time and request.time - request.margin - WARNING_JITTER_SECONDS
    if working is not None and working < _START_UP_SECONDS:
        tell(
            f"warning: saving starts {in_words(request.margin)} before the time limit, which may "
            "leave a job no time to train; raise --time, or lower resources.save_margin"
        )


def describe(request: Request, ids: Sequence[str], runs: int = 1) -> list[tuple[str, str]]:
    """The size, time limit and greatest cost of what was queued, as rows of a table."""
    gpus = request.nodes * request.gpus_per_node
    size = f"{counted(request.ranks, 'rank')} on {counted(request.nodes, 'node')}"
    size += f" with {counted(gpus, 'GPU')}" if gpus else ", no GPUs (resources.gpus_per_node)"
    time, whose = request.time, ""
    if time is None:
        time = next((entry.time_limit for entry in commands.queued(ids[:1]) or ()), None)
        whose = " (the partition's own; --time sets another)"
    after = {
        "requeue": "requeues itself",
        "chain": f"goes on in a chain of {counted(request.links, 'job')}",
        "none": "waits for `ringleader resume`",
    }[request.site.continuation.by]
    ending = f"{in_words(request.margin)} before that, it saves and {after}"
    limit = f"{in_words(time)}{whose}; {ending}" if time else "none"
    return [("size", size), ("time limit", limit), ("cost", cost(request, time, runs))]


def cost(request: Request, time: float | None, runs: int = 1) -> str:
    """`time` is one job's limit."""

    def amount(seconds: float) -> str:
        hours, gpus = seconds / 3600 * request.nodes * runs, request.gpus_per_node
        on_gpus = f"{_rounded(hours * gpus)} GPU-hours"
        return on_gpus if gpus else f"{on_gpus} and {_rounded(hours)} node-hours"

    bounds = [] if request.budget is None else [60 * -(-request.budget // 60)]
    if time and request.site.continuation.by != "requeue":
        bounds.append(time * request.links)
    if bounds:
        return f"at most {amount(min(bounds))}, continuations included"
    each = f"at most {amount(time)} for each job, but " if time else ""
    return f"{each}no cap on the total; resources.max_total_time sets one"


def _check_there(job: Job, request: Request) -> CheckAnswer:
    site, python = request.site, site_interpreter(request)
    if site.container.srun_flags:
        return _check_here(job, request, "its container starts only under srun")
    try:
        return _ask(job, request, python, horovod=True, partial=_has_hooks(request))
    except NoAnswer as error:
        if site.uses_own_python:
            raise
        if lacks_ringleader(request, job.directory):
            raise UsageError(
                f"the Python of the site {site.name} ({Shell(request).python()}) cannot import "
                "Ringleader; install it there with scripts/install_beside.py, or name another "
                "`python` in the site's profile"
            ) from None
        return _check_here(job, request, str(error).strip().splitlines()[-1])


def _check_here(job: Job, request: Request, why: str) -> CheckAnswer:
    tell(f"not checked: the environment of the site {request.site.name}, and its Horovod ({why})")
    if installed.package_folder("tensorflow") is None:
        return CheckAnswer(["the task, its params and its paths (no TensorFlow here)"])
    return _ask(job, request, own_interpreter, horovod=False, partial=True)


def _ask(
    job: Job, request: Request, python: Interpreter, horovod: bool, partial: bool
) -> CheckAnswer:
    run = None if job.fresh else job.folder.path
    question = CheckQuestion(job.source, request.ranks, run, horovod, partial)
    return ask(question, lambda words: python(job.frozen(words)), job.directory)


def _rounded(hours: float) -> str:
    """Upwards, since it is a bound."""
    return f"{-(-round(hours * 100, 6) // 1) / 100:,.2f}".rstrip("0").removesuffix(".")
