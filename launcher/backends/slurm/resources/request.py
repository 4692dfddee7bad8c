"""What a job asks of Slurm: its resources settled against a site's rules."""

import math
import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from string import Template

from ringleader.configs.errors import UsageError
from ringleader.configs.loader import Loaded
from ringleader.configs.schema import Resources
from ringleader.configs.units import in_words
from ringleader.launcher import slurm_variables
from ringleader.launcher.backends.slurm.resources.candidates import Candidates
from ringleader.launcher.backends.slurm.resources.sizing import Share, Sizing
from ringleader.launcher.backends.slurm.resources.survey import Survey
from ringleader.launcher.backends.slurm.sbatch_options import as_lines, typed_lines, values
from ringleader.launcher.backends.slurm.sites import LONGEST_CHAIN, Limits, Site
from ringleader.launcher.starters.mpi import Mpirun
from ringleader.launcher.starters.pmi import Choice

_MAX_LEAD_SECONDS = 65535  # Slurm keeps it in 16 bits
# Slurm looks at time limits this often, and so warns up to this much early.
WARNING_JITTER_SECONDS = 30

_UNASKED = Survey(silence="Slurm was not asked")
# sbatch reads these too. They hold where the script says nothing, and the later one counts.
_VARIABLES = {
    "SLURM_CLUSTERS": "--clusters",
    "SBATCH_CLUSTERS": "--clusters",
    "SBATCH_PARTITION": "--partition",
    "SBATCH_CONSTRAINT": "--constraint",
    "SBATCH_EXCLUSIVE": "--exclusive",
    "SBATCH_THREADS_PER_CORE": "--threads-per-core",
    "SBATCH_HINT": "--hint",
    "SLURM_HINT": "--hint",
    "SBATCH_GRES": "--gres",
    "SBATCH_GPUS": "--gpus",
    "SBATCH_GPUS_PER_NODE": "--gpus-per-node",
    "SBATCH_GPUS_PER_TASK": "--gpus-per-task",
    "SBATCH_MEM_PER_NODE": "--mem",
    "SBATCH_MEM_PER_CPU": "--mem-per-cpu",
    "SBATCH_MEM_PER_GPU": "--mem-per-gpu",
}


@dataclass(frozen=True)
class Request:
    site: Site
    nodes: int
    share: Share
    time: float | None  # of one job, in whole minutes; None for the partition's default
    budget: float | None  # what is left of resources.max_total_time
    margin: int
    account: str | None
    partition: str | None
    qos: str | None
    extra: tuple[str, ...]  # the user's own arguments for sbatch
    guards_outside: bool = False  # of the site's environment, in which only a user's command runs
    start: Choice | None = None  # None where the profile names its launcher or PMI
    mpirun: Mpirun | None = None  # behind the site's set-up, if it could be asked

    @property
    def ranks_per_node(self) -> int:
        return self.share.ranks

    @property
    def gpus_per_node(self) -> int:
        return self.share.gpus

    @property
    def cpus_per_rank(self) -> int | None:
        return self.share.cpus_per_rank

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node

    @property
    def links(self) -> int:
        """How many jobs are queued at once."""
        if self.site.continuation.by != "chain":
            return 1
        most = min(LONGEST_CHAIN, self.site.limits.max_jobs or LONGEST_CHAIN)
        if self.budget is None or self.time is None:
            return min(most, self.site.continuation.jobs)
        if self.budget <= self.time:
            return 1
        return min(most, math.ceil(self.budget / (self.time - self.margin)))

    @property
    def numbers(self) -> dict[str, str]:
        """What a site's text may refer to as `$name`."""
        return {
            "nodes": str(self.nodes),
            "ranks": str(self.ranks),
            "ranks_per_node": str(self.ranks_per_node),
            "gpus_per_node": str(self.gpus_per_node),
            "cpus_per_rank": str(self.cpus_per_rank or 1),
        }

    @property
    def typed_gpus(self) -> str:
        count = 1 if self.site.gpus.request == "per_task" else self.gpus_per_node
        return ":".join(filter(None, (self.share.gpu_type, str(count))))


def job_environment() -> dict[str, str]:
    """What sbatch is given, and passes on to the job."""
    return slurm_variables.for_sbatch(())[0]


def given_options(wanted: Resources, site: Site, extra: Sequence[str]) -> dict[str, str]:
    """The options of sbatch that decide which nodes a job gets, and any that others add."""
    environment = job_environment()
    inherited = {option: environment[x] for x, option in _VARIABLES.items() if x in environment}
    own = {"--partition": wanted.partition or site.partition, "--constraint": site.constraint}
    lines = [line for text in site.directives for line in directive_lines(text, site)]
    lines += [*typed_lines(extra), *as_lines(site.sbatch_args)]
    return inherited | {name: value for name, value in own.items() if value} | values(lines)


def directive_lines(text: str, site: Site) -> list[list[str]]:
    try:
        return as_lines(shlex.split(text))
    except ValueError as error:
        raise UsageError(f"the site {site.name} has the directive {text}: {error}") from None


def share_of(
    loaded: Loaded, site: Site, extra: Sequence[str], survey: Survey, for_cpus: bool
) -> Share:
    options = given_options(loaded.config.resources, site, extra)
    site = _with_limits_that_apply(site, loaded.config.resources, extra)
    return Sizing(loaded, site, options, Candidates.of(survey, options), for_cpus).share()


def settle(
    loaded: Loaded,
    site: Site,
    extra: Sequence[str],
    spent: float,
    survey: Survey = _UNASKED,
    for_cpus: bool = False,
) -> Request:
    """`spent` is the seconds that the run has used. `for_cpus`: its Horovod cannot use GPUs."""
    wanted = loaded.config.resources
    account = wanted.account or (os.environ.get("SBATCH_ACCOUNT") if site.needs_account else None)
    time = wanted.time or site.time
    budget = wanted.max_total_time and wanted.max_total_time - spent
    if time and budget is not None:
        time = min(time, budget)
    request = Request(
        site=_with_limits_that_apply(site, wanted, extra),
        nodes=wanted.nodes,
        share=share_of(loaded, site, extra, survey, for_cpus),
        time=None if time is None else 60 * math.ceil(time / 60),
        budget=budget,
        margin=math.ceil(max(wanted.save_margin, site.continuation.lead_time or 0)),
        account=account and _account(site, account),
        partition=wanted.partition or site.partition,
        qos=wanted.qos or site.qos,
        extra=tuple(extra),
    )
    if budget is not None and spent and budget < shortest_job(request.margin):
        problem = f"the run has used {in_words(spent)}, which leaves too little; raise it to go on"
        raise loaded.document.error(("resources", "max_total_time"), problem)
    for key, problem in _problems(request):
        raise loaded.document.error(("resources", key), problem)
    return request


def shortest_job(margin: int) -> int:
    """The seconds of the lowest limit, in whole minutes, that leaves time before the warning."""
    return 60 * ((margin + WARNING_JITTER_SECONDS) // 60 + 1)


def _with_limits_that_apply(site: Site, wanted: Resources, extra: Sequence[str]) -> Site:
    """A profile's limits are those of its own partition and QOS. In another, sbatch judges."""
    given = {"--qos": wanted.qos or site.qos} | given_options(wanted, site, extra)
    own = {"--partition": site.partition, "--qos": site.qos}
    if all(name in (None, given.get(option)) for option, name in own.items()):
        return site
    return site.model_copy(update={"limits": Limits(max_jobs=site.limits.max_jobs)})


def _account(site: Site, account: str) -> str:
    before, _, after = Template(site.account).safe_substitute(account="\0").partition("\0")
    if account.startswith(before) and account.endswith(after) and "$" in site.account:
        return account  # already spelt as the site wants it
    if after.startswith("@") and "@" in account:
        return account  # for another kind of node
    return Template(site.account).safe_substitute(account=account)


def _problems(request: Request) -> Iterator[tuple[str, str]]:
    """The setting at fault, and why, for each rule that the request breaks."""
    site, node, limits = request.site, request.site.node, request.site.limits
    ranks, gpus, time = request.ranks_per_node, request.gpus_per_node, request.time
    here, margin = f"the site {site.name}", in_words(request.margin)
    cpus, budget = ranks * (request.cpus_per_rank or 1), request.budget
    variant = "a variant of it may allow more"
    if 0 < gpus < ranks:
        remedy = "use more nodes, or train on the CPU with resources.gpus_per_node=0"
        lack = f"{ranks} ranks on a node need a GPU each, and there are {gpus}"
        yield "ranks_per_node", f"{lack}; {remedy}"
    if node.cores and cpus > node.cores:
        need = f"the ranks of a node need {cpus} cores"
        yield "cpus_per_rank", f"{need}, and a node of {here} has {node.cores}"
    if request.nodes < limits.min_nodes:
        yield "nodes", f"{here} takes jobs of at least {limits.min_nodes} nodes"
    if limits.max_nodes and request.nodes > limits.max_nodes:
        yield "nodes", f"{here} allows at most {limits.max_nodes} nodes; {variant}"
    if limits.max_gpus is not None and request.nodes * gpus > limits.max_gpus:
        most = f"at most {limits.max_gpus} GPUs, not {request.nodes * gpus}"
        yield "nodes", f"{here} allows {most}; {variant}"
    if site.needs_account and not request.account:
        yield "account", f"{here} needs an account; pass --account"
    no_time, raise_it = "leaves no time to train", "raise it, or lower resources.save_margin"
    if budget is not None and budget <= request.margin:
        yield "max_total_time", f"it {no_time}, since saving is given {margin}; {raise_it}"
    if time and limits.max_time and time > limits.max_time:
        remedy = "ask for that, and the run continues in the next"
        yield "time", f"{here} allows at most {in_words(limits.max_time)} for one job; {remedy}"
    if time and time <= request.margin:
        why = f"since saving starts {margin} before the end"
        yield "time", f"a limit of {in_words(time)} {no_time}, {why}; {raise_it}"
    if request.margin > _MAX_LEAD_SECONDS:
        yield "save_margin", f"Slurm warns at most {in_words(_MAX_LEAD_SECONDS)} ahead"
