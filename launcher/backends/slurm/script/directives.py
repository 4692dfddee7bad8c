"""A request as the options of its #SBATCH lines."""

import re
from collections.abc import Sequence
from string import Template

from ringleader.configs.errors import UsageError
from ringleader.configs.units import slurm_time
from ringleader.launcher.backends.slurm.resources.request import Request, directive_lines
from ringleader.launcher.backends.slurm.sbatch_options import option_name, typed_lines, values

# The script and the printed cost rely on these, so they are set in one place only.
_INSTEAD = {
    "--nodes": "--nodes",
    "--ntasks": "--nodes and --ranks-per-node",
    "--ntasks-per-node": "--ranks-per-node",
    "--cpus-per-task": "resources.cpus_per_rank",
    "--time": "--time",
    "--signal": "resources.save_margin",
    "--array": "`ringleader sweep`",
    "--wait": "--wait",
    "--requeue": "the site's continuation.by",
    "--no-requeue": "the site's continuation.by",
}


def directives(request: Request, name: str) -> list[list[str]]:
    """The words of each #SBATCH line. Where two disagree, sbatch takes the later."""
    site, continuation = request.site, request.site.continuation
    valued = {
        "--job-name": "".join(char if char.isprintable() else " " for char in name)[:200],
        "--account": request.account,
        "--partition": request.partition,
        "--qos": request.qos,
        "--constraint": site.constraint,
        "--nodes": request.nodes,
        "--ntasks-per-node": request.ranks_per_node,
        "--cpus-per-task": request.cpus_per_rank,
        **_gpu_options(request),
        "--mem": None if request.share.memory is None else f"{request.share.memory}M",
        "--time": request.time and slurm_time(request.time),
        "--signal": f"B:{continuation.signal}@{request.margin}",
        "--output": "slurm-%j.out",
        "--open-mode": "append",
    }
    own = [[f"{option}={value}"] for option, value in valued.items() if value is not None]
    own.append(["--requeue" if continuation.by == "requeue" else "--no-requeue"])
    omitted = set(map(option_name, site.omit))
    lines = [line for line in own if option_name(line[0]) not in omitted]
    for text in site.directives:
        lines += directive_lines(Template(text).safe_substitute(request.numbers), site)
    lines += _users_lines(request.extra)
    lines += _gpus_kept(request, values(lines).get("--gres"))
    for line in lines:
        if option_name(line[0]) in map(option_name, site.forbid):
            raise UsageError(
                f"the site {site.name} does not accept {' '.join(line)}; "
                "remove the setting or --sbatch-arg that asks for it"
            )
    return lines


def _gpu_options(request: Request) -> dict[str, str | None]:
    gpus, by_srun = request.site.gpus, request.site.launcher.kind == "srun"
    style = gpus.request if request.gpus_per_node else "none"
    gres = [f"gpu:{request.typed_gpus}"] * (style == "gres") + gpus.extras
    return {
        "--gres": ",".join(gres) or None,
        "--gpus-per-node": request.typed_gpus if style == "per_node" else None,
        "--gpus-per-task": request.typed_gpus if style == "per_task" else None,
        # NCCL must see a neighbour's GPU to reach it. Our own srun sees to that in another way.
        "--gpu-bind": "none" if style == "per_task" and not by_srun else None,
    }


def _gpus_kept(request: Request, gres: str | None) -> list[list[str]]:
    """A later --gres, as for a local disk, replaces the one that asks for the GPUs."""
    asks = request.gpus_per_node and request.site.gpus.request == "gres"
    if asks and gres and gres != "none" and not re.search(r"(^|[,/])gpu\b", gres):
        return [[f"--gres=gpu:{request.typed_gpus},{gres}"]]
    return []


def _users_lines(arguments: Sequence[str]) -> list[list[str]]:
    lines = typed_lines(arguments)
    for line in lines:
        if instead := _INSTEAD.get(option_name(line[0])):
            raise UsageError(f"--sbatch-arg {line[0]} conflicts with the script; use {instead}")
    return lines
