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
        help="Settings to change, such as train.batch_size=64.",
        autocompletion=completion.keys,
    ),
]
RunPath = Annotated[str, Argument(metavar="RUN", help="A run folder.")]
Fresh = Annotated[bool, Option("--fresh", help="Set the old run aside and start over.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only print the command or the batch script.")]
Choice = Annotated[
    str | None,
    Option("--checkpoint", metavar="latest|best|STEP", help="Which one.", show_default="latest"),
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


_here = functools.partial(_option, "Ranks started from here")
_slurm = functools.partial(_option, "Slurm job")
_horovod = functools.partial(_option, "As in horovodrun")

# By the field of Target that each option fills.
LOCAL = {
    "ranks": _here(
        int | None,
        "-n",
        "-np",
        "--ranks",
        "--num-proc",
        min=1,
        help="How many; by default one per GPU.",
    ),
    "hosts": _here(str | None, "-H", "--hosts", metavar="HOST:SLOTS,...", help="Start over ssh."),
    "hostfile": _here(
        str | None, "--hostfile", "-hostfile", metavar="FILE", help="Read the hosts from a file."
    ),
}
HOROVODRUN = {
    "ssh_port": _horovod(int | None, "-p", "--ssh-port", min=1, max=65535, help="The hosts' port."),
    "network_interface": _horovod(
        str | None, "--network-interface", "--network-interfaces", help="For MPI and NCCL."
    ),
    "start_timeout": _horovod(int | None, min=1, help="Seconds for a host to answer."),
    "fusion_threshold_mb": _horovod(int | None, min=0, help="The size of Horovod's buffer."),
    "cycle_time_ms": _horovod(float | None, min=0, help="How often Horovod looks for tensors."),
    "timeline_filename": _horovod(str | None, metavar="FILE", help="Write Horovod's timeline."),
    "autotune": _horovod(bool, "--autotune", default=False, help="Let Horovod tune itself."),
    "mpi_args": _horovod(str | None, help="Further options for mpirun."),
    "verbose": _horovod(bool, "--verbose", default=False, help="Print the mpirun command."),
}
SLURM = {
    "site": _slurm(
        str | None,
        "--site",
        metavar="NAME|FILE",
        help="The cluster's profile.",
        autocompletion=completion.sites,
    ),
    "nodes": _slurm(int | None, "--nodes", min=1, help="How many nodes."),
    "ranks_per_node": _slurm(int | None, "--ranks-per-node", min=1, help="Ranks on each node."),
    "gpu_type": _slurm(str | None, "--gpu-type", help="The GPUs' model, such as a100."),
    "time": _slurm(str | None, "--time", metavar="T", help="One job's limit, such as 12:00:00."),
    "account": _slurm(str | None, "--account", help="The account to charge."),
    "partition": _slurm(str | None, "--partition", help="The partition to queue in."),
    "sbatch_args": _slurm(list[str] | None, "--sbatch-arg", help="For sbatch; may be repeated."),
    "after": _slurm(
        list[str] | None,
        "--after",
        metavar="RUN",
        help="Start once that run has finished, and not if it fails; may be repeated.",
    ),
    "wait": _slurm(bool, "--wait", default=False, help="Follow the job and return its result."),
}
ANYWHERE = {
    **LOCAL,
    "submit": _slurm(bool, "--submit", default=False, help="Use Slurm, as any option here does."),
    **SLURM,
}


def without(options: dict[str, SharedOption], *names: str) -> dict[str, SharedOption]:
    return {name: option for name, option in options.items() if name not in names}


def names_with_a_value() -> set[str]:
    """The options of `run` and `submit` that take the next word as their value."""
    names = {"--run-dir"}
    for field, option in (ANYWHERE | HOROVODRUN).items():
        if option.default is None:
            names.update(option.names or [f"--{field.replace('_', '-')}"])
    return names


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
