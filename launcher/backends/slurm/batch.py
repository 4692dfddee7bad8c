"""From jobs and their request to one batch script. Pure."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from ringleader.cluster import protocol
from ringleader.cluster.guard.guard import VICTIM_GRACE_SECONDS
from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.loader import resolved_text
from ringleader.launcher.backends.slurm import quoting, script_call
from ringleader.launcher.backends.slurm.directives import directives
from ringleader.launcher.backends.slurm.request import Request
from ringleader.launcher.backends.slurm.shell import Shell
from ringleader.launcher.jobs.job import Job

# The run folder as the script sees it, between double quotes.
_RUN = RunFolder(Path("$run"))
_JOB, _LAUNCH = "$job", "$launch"


def render(jobs: Sequence[Job], request: Request, throttle: int | None = None) -> str:
    """With `throttle`, a job array with one task for each job, that many running at once."""
    first, shell = jobs[0], Shell(request)
    lines = directives(request, first.loaded.config.name)
    if throttle is not None:
        lines.append([f"--array=0-{len(jobs) - 1}%{throttle}"])
    text = files("ringleader.slurm").joinpath("job.sbatch.j2").read_text("utf-8")
    jinja = Environment(
        undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    jinja.filters["literal"] = lambda value: quoting.literal(str(value))
    return jinja.from_string(text).render(
        site=request.site,
        ranks=request.ranks,
        directives=map(quoting.directive, lines),
        array=throttle is not None,
        points=[(job, resolved_text(job.loaded.config), _arguments(job)) for job in jobs],
        shell=shell,
        protocol=protocol,
        entry=f"{script_call.ENTRY} --protocol={script_call.PROTOCOL}",
        linger=round(VICTIM_GRACE_SECONDS) + 6,
        folder=_RUN,
        config=_RUN.job_config(_JOB),
        yield_request=_RUN.yield_request(_LAUNCH),
        starter_errors=_RUN.starter_errors(_LAUNCH),
        facts=quoting.command_line(_facts(first, request)),
    )


def _facts(job: Job, request: Request) -> list[str]:
    """What the hook cannot read from the config."""
    return [
        f"--kind={job.request.kind}",
        f"--ranks={request.ranks}",
        f"--margin={request.margin}",
        f"--continuation={request.site.continuation.by}",
        *(f"--sbatch-arg={argument}" for argument in request.extra),
    ]


def _arguments(job: Job) -> str:
    """The interpreter's arguments, with the script's variables in place of the job's paths."""
    variables = {"\0config": '"$config"', "\0code": '"$code"', str(job.folder.path): '"$run"'}
    words = job.command(Path("\0config"), Path("\0code"))
    return " ".join(variables.get(word) or quoting.literal(word) for word in words)
