"""What a job asks of Slurm: its resources settled against a site's rules."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from string import Template

from ringleader.configs.loader import Loaded
from ringleader.configs.schema import Resources
from ringleader.configs.units import in_words
from ringleader.launcher.backends.slurm.sites import Site

_MAX_LEAD_SECONDS = 65535  # Slurm keeps it in 16 bits
_MAX_LINKS = 100
# Slurm looks at time limits this often, and so warns up to this much early.
WARNING_JITTER_SECONDS = 30

_LONG = {
    "-A": "--account",
    "-C": "--constraint",
    "-G": "--gpus",
    "-J": "--job-name",
    "-N": "--nodes",
    "-W": "--wait",
    "-a": "--array",
    "-c": "--cpus-per-task",
    "-n": "--ntasks",
    "-o": "--output",
    "-p": "--partition",
    "-q": "--qos",
    "-t": "--time",
}


@dataclass(frozen=True)
class Request:
    site: Site
    nodes: int
    ranks_per_node: int
    gpus_per_node: int
    cpus_per_rank: int | None
    memory: int | None
    time: float | None  # of one job, in whole minutes; None for the partition's default
    budget: float | None  # what is left of resources.max_total_time
    margin: int
    account: str | None
    partition: str | None
    qos: str | None
    extra: tuple[str, ...]  # the user's own arguments for sbatch
    guards_outside: bool = False  # of the site's environment, in which only a user's command runs

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node

    @property
    def links(self) -> int:
        """How many jobs are queued at once."""
        if self.site.continuation.by != "chain":
            return 1
        if self.budget is None or self.time is None:
            return self.site.continuation.jobs
        if self.budget <= self.time:
            return 1
        return min(_MAX_LINKS, math.ceil(self.budget / (self.time - self.margin)))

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
        return ":".join(filter(None, (self.site.gpus.type, str(count))))


def full_node(wanted: Resources, site: Site) -> int:
    gpus = site.node.gpus if wanted.gpus_per_node is None else wanted.gpus_per_node
    return wanted.ranks_per_node or gpus or 1


def settle(loaded: Loaded, site: Site, extra: Sequence[str], spent: float) -> Request:
    """`spent` is the seconds that the run has used so far."""
    wanted, node = loaded.config.resources, site.node
    gpus = wanted.gpus_per_node
    per_node = full_node(wanted, site)
    if gpus is None:
        gpus = min(per_node, node.gpus or 0)
    share = node.cores and node.cores // max(per_node, node.gpus or 0)
    cpus = wanted.cpus_per_rank or (node.cores_per_gpu if gpus else None) or share
    if "--cpus-per-task" in map(option_name, site.omit):
        cpus = wanted.cpus_per_rank
    account = wanted.account or (os.environ.get("SBATCH_ACCOUNT") if site.needs_account else None)
    time = wanted.time or site.time
    budget = wanted.max_total_time and wanted.max_total_time - spent
    if time and budget is not None:
        time = min(time, budget)
    request = Request(
        site=site,
        nodes=wanted.nodes,
        ranks_per_node=per_node,
        gpus_per_node=gpus,
        cpus_per_rank=cpus or None,
        memory=node.memory if wanted.memory is None else wanted.memory,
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


def option_name(word: str) -> str:
    return word.partition("=")[0] if word.startswith("--") else _LONG.get(word[:2], word[:2])


def _account(site: Site, account: str) -> str:
    before, _, after = Template(site.account).safe_substitute(account="\0").partition("\0")
    if account.startswith(before) and account.endswith(after) and "$" in site.account:
        return account  # already spelt as the site wants it
    return Template(site.account).safe_substitute(account=account)


def _problems(request: Request) -> Iterator[tuple[str, str]]:
    """The setting at fault, and why, for each rule that the request breaks."""
    site, node, limits = request.site, request.site.node, request.site.limits
    ranks, gpus, time = request.ranks_per_node, request.gpus_per_node, request.time
    here, margin = f"the site {site.name}", in_words(request.margin)
    cpus, budget = ranks * (request.cpus_per_rank or 1), request.budget
    if 0 < gpus < ranks:
        remedy = "use more nodes, or train on the CPU with resources.gpus_per_node=0"
        lack = f"{ranks} ranks on a node need a GPU each, and there are {gpus}"
        yield "ranks_per_node", f"{lack}; {remedy}"
    if node.gpus and gpus > node.gpus:
        yield "gpus_per_node", f"a node of {here} has {node.gpus} GPUs, not {gpus}"
    if node.cores and cpus > node.cores:
        need = f"the ranks of a node need {cpus} cores"
        yield "cpus_per_rank", f"{need}, and a node of {here} has {node.cores}"
    if request.nodes < limits.min_nodes:
        yield "nodes", f"{here} takes jobs of at least {limits.min_nodes} nodes"
    if limits.max_nodes and request.nodes > limits.max_nodes:
        remedy = "a variant of it may allow more"
        yield "nodes", f"{here} allows at most {limits.max_nodes} nodes; {remedy}"
    if limits.max_gpus is not None and request.nodes * gpus > limits.max_gpus:
        yield "nodes", f"{here} allows at most {limits.max_gpus} GPUs, not {request.nodes * gpus}"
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
