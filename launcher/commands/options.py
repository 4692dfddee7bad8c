"""Arguments that several commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from ringleader.launcher.commands import completion
from ringleader.launcher.target import Target

ConfigName = Annotated[
    str,
    Argument(
        metavar="CONFIG",
        help="A YAML file, or a shipped config such as quickstart.",
        autocompletion=completion.configs,
    ),
]
Overrides = Annotated[
    list[str] | None,
    Argument(
        metavar="[key=value]...",
        help="Config overrides, such as train.batch_size=64.",
        autocompletion=completion.keys,
    ),
]
RunPath = Annotated[str, Argument(metavar="RUN", help="A run folder.")]
Fresh = Annotated[
    bool, Option("--fresh", help="Start from scratch instead of resuming. The old run is kept.")
]
DryRun = Annotated[
    bool,
    Option(
        "--dry-run",
        help="Print the mpirun or srun command, or the batch script, and start nothing.",
    ),
]
Choice = Annotated[
    str | None,
    Option(
        "--checkpoint",
        metavar="latest|best|STEP",
        help="The checkpoint to load.",
        show_default="latest",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]

Command = Callable[..., None]


class SharedOption(NamedTuple):
    annotation: Any
    default: Any
    names: tuple[str, ...]  # none, where Typer makes one of the field's name


def _option(panel: str, kind: Any, *names: str, default: Any = None, **more: Any) -> SharedOption:
    return SharedOption(
        Annotated[kind, Option(*names, rich_help_panel=panel, **more)], default, names
    )


_here = functools.partial(_option, "Processes (ranks) and hosts")
_slurm = functools.partial(_option, "Slurm job")
_horovod = functools.partial(_option, "horovodrun options")

# By the field of Target that each option fills.
LOCAL = {
    "ranks": _here(
        int | None,
        "-n",
        "-np",
        "--ranks",
        "--num-proc",
        min=1,
        help="The number of training processes (ranks). The default is one per GPU.",
    ),
    "hosts": _here(
        str | None,
        "-H",
        "--hosts",
        metavar="HOST:SLOTS,...",
        help="Train on these hosts over ssh, as in gpu1:4,gpu2:4.",
    ),
    "hostfile": _here(
        str | None,
        "--hostfile",
        "-hostfile",
        metavar="FILE",
        help="Read the hosts from a file with lines such as `gpu1 slots=4`.",
    ),
}
HOROVODRUN = {
    "ssh_port": _horovod(int | None, "-p", "--ssh-port", min=1, max=65535, help="The ssh port."),
    "network_interface": _horovod(
        str | None,
        "--network-interface",
        "--network-interfaces",
        help="The network interface for MPI and NCCL, such as eth0.",
    ),
    "start_timeout": _horovod(
        int | None,
        metavar="SECONDS",
        min=1,
        help="How many seconds to wait for each host. The default is 20 over ssh, and 60 in a "
        "PBS, LSF or Grid Engine job.",
    ),
    "fusion_threshold_mb": _horovod(
        int | None, min=0, help="The size of Horovod's tensor fusion buffer."
    ),
    "cycle_time_ms": _horovod(
        float | None, min=0, help="The time between Horovod's tensor fusion cycles."
    ),
    "timeline_filename": _horovod(
        str | None, metavar="FILE", help="Write a Horovod Timeline profile to this file."
    ),
    "autotune": _horovod(
        bool,
        "--autotune",
        default=False,
        help="Turn on Horovod's autotuner. Only for `-- COMMAND`.",
    ),
    "mpi_args": _horovod(str | None, help="Further options for mpirun."),
    "verbose": _horovod(bool, "--verbose", default=False, help="Print the mpirun command."),
}
SLURM = {
    "site": _slurm(
        str | None,
        "--site",
        metavar="NAME|FILE",
        help="The site profile, which holds a cluster's modules, container and limits. "
        "NAME:VARIANT chooses a variant.",
        autocompletion=completion.sites,
    ),
    "nodes": _slurm(int | None, "--nodes", min=1, help="The number of nodes."),
    "ranks_per_node": _slurm(
        int | None,
        "--ranks-per-node",
        metavar="N",
        min=1,
        help="Training processes per node. The default is one per GPU.",
    ),
    "gpu_type": _slurm(
        str | None, "--gpu-type", help="The GPU type as Slurm names it, such as a100."
    ),
    "time": _slurm(
        str | None, "--time", metavar="T", help="The wall-time limit of each job, such as 12:00:00."
    ),
    "account": _slurm(str | None, "--account", help="The Slurm account to charge."),
    "partition": _slurm(str | None, "--partition", help="The Slurm partition (queue)."),
    "sbatch_args": _slurm(
        list[str] | None,
        "--sbatch-arg",
        metavar="OPTION",
        help="An extra sbatch option, as in --sbatch-arg=--exclusive. May be repeated. "
        "`resume` remembers it.",
    ),
    "after": _slurm(
        list[str] | None,
        "--after",
        metavar="RUN",
        help="A job dependency: start when that run has finished, and cancel if it fails. "
        "May be repeated.",
    ),
    "wait": _slurm(
        bool,
        "--wait",
        default=False,
        help="Follow the job and exit with its result. Ctrl-C saves and stops it.",
    ),
}
ANYWHERE = {
    **LOCAL,
    "submit": _slurm(
        bool,
        "--submit",
        default=False,
        help="Submit a Slurm job. --nodes, --time and the like imply this.",
    ),
    **SLURM,
}


def without(options: dict[str, SharedOption], *names: str) -> dict[str, SharedOption]:
    return {name: option for name, option in options.items() if name not in names}


def placed(options: dict[str, SharedOption]) -> Callable[[Command], Command]:
    """Give a command these placement options. It receives them as one argument, `target`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_target(**arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in options}
            target = Target(**{name: value for name, value in given.items() if value is not None})
            command(target=target, **arguments)

        keyword = inspect.Parameter.KEYWORD_ONLY
        own = [p for p in inspect.signature(command).parameters.values() if p.name != "target"]
        added = [
            inspect.Parameter(name, keyword, annotation=option.annotation, default=option.default)
            for name, option in options.items()
        ]
        with_target.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        with_target.__annotations__ = {p.name: p.annotation for p in (*own, *added)}
        return with_target

    return decorate
