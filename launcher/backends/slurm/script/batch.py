"""From jobs and their request to one batch script. Pure."""

import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, FunctionLoader, StrictUndefined

from ringleader.cluster import protocol
from ringleader.cluster.guard.aftermath import VICTIM_GRACE_SECONDS
from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.loader import resolved_text
from ringleader.launcher import outage, slurm_variables
from ringleader.launcher.backends.slurm.continuation import script_call
from ringleader.launcher.backends.slurm.dependencies import Awaited, after_any
from ringleader.launcher.backends.slurm.resources.request import Request
from ringleader.launcher.backends.slurm.sbatch_options import option_name
from ringleader.launcher.backends.slurm.script import mail, quoting, signals
from ringleader.launcher.backends.slurm.script.directives import directives
from ringleader.launcher.backends.slurm.script.shell import Shell
from ringleader.launcher.backends.slurm.script.starter import ScriptStarter
from ringleader.launcher.jobs.job import Job

# The run folder as the script sees it, between double quotes.
_RUN = RunFolder(Path("$run"))
_JOB, _LAUNCH = "$job", "$launch"
_SLURMS = re.compile(r"S(LURM|RUN)_\w+")


def render(jobs: Sequence[Job], request: Request, throttle: int | None, awaited: Awaited) -> str:
    """With `throttle`, a job array with one task for each job, that many running at once."""
    first, shell = jobs[0], Shell(request)
    array, yield_request = throttle is not None, _RUN.yield_request(_LAUNCH)
    lines = directives(request, first.loaded.config.name) + mail.directives(first, request, array)
    if array:
        lines.append([f"--array=0-{len(jobs) - 1}%{throttle}"])
    if awaited.job_ids:
        lines.append([f"--dependency={after_any(awaited.job_ids)}"])
    jinja = Environment(
        loader=FunctionLoader(lambda name: (files("ringleader.slurm") / name).read_text("utf-8")),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    jinja.filters["literal"] = lambda value: quoting.literal(str(value))
    return jinja.get_template("job.sbatch.j2").render(
        site=request.site,
        ranks=request.ranks,
        directives=map(quoting.directive, lines),
        array=array,
        lanes=throttle if throttle and throttle < len(jobs) else None,
        points=[(job, resolved_text(job.loaded.config), _arguments(job)) for job in jobs],
        shell=shell,
        starter=ScriptStarter(request),
        shield=signals.shield(request, str(yield_request)),
        stages=any(job.stages for job in jobs),
        mail=mail.at_the_end(first, array),
        protocol=protocol,
        outage=outage,
        variables=slurm_variables,
        own_variables="|".join(filter(_SLURMS.fullmatch, request.site.environment.set)),
        told_variables=slurm_variables.told_in_a_job({option_name(line[0]) for line in lines}),
        entry=f"{script_call.ENTRY} --protocol={script_call.PROTOCOL}",
        linger=round(VICTIM_GRACE_SECONDS) + 6,
        folder=_RUN,
        config=_RUN.job_config(_JOB),
        yield_request=yield_request,
        starter_errors=_RUN.starter_errors(_LAUNCH),
        facts=quoting.command_line(_facts(first, request, array, awaited)),
    )


def _facts(job: Job, request: Request, array: bool, awaited: Awaited) -> list[str]:
    """What the hook cannot read from the config."""
    return [
        f"--kind={job.request.kind}",
        f"--ranks={request.ranks}",
        f"--margin={request.margin}",
        f"--continuation={request.site.continuation.by}",
        *([f"--mail={types}"] if (types := mail.at_the_end(job, array)) else []),
        *(f"--sbatch-arg={argument}" for argument in request.extra),
        *(f"--after-run={run.path}" for run in awaited.runs),
        *["--after-any"] * awaited.after_any,
    ]


def _arguments(job: Job) -> str:
    """The interpreter's arguments, with the script's variables in place of the job's paths."""
    variables = {"\0config": '"$config"', "\0code": '"$code"', str(job.folder.path): '"$run"'}
    words = job.command(Path("\0config"), Path("\0code"))
    return " ".join(variables.get(word) or quoting.literal(word) for word in words)
