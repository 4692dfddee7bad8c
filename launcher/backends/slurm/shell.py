"""A site's set-up, interpreter and launcher, as lines of bash."""

import re
import shlex
import sys
from collections.abc import Callable, Iterable

from ringleader.cluster import protocol
from ringleader.launcher.backends.slurm.quoting import Bash, command_line, expanding, literal
from ringleader.launcher.backends.slurm.request import Request
from ringleader.launcher.backends.slurm.sites import SetupStep
from ringleader.launcher.gpus import sharing_gpus
from ringleader.launcher.starters.line import MpirunLine, SrunLine
from ringleader.launcher.starters.mpi import Mpirun

_LOCAL_RANK = "${OMPI_COMM_WORLD_LOCAL_RANK:-${MPI_LOCALRANKID:-$SLURM_LOCALID}}"
_INTERFACE_VARIABLES = ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME")


class Shell:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._site = request.site

    def setup(self) -> list[str]:
        """Modules and variables: all that is as safe to run on a login node as in the job."""
        environment, interface = self._site.environment, self._site.network.interface
        values = dict.fromkeys(_INTERFACE_VARIABLES, interface) if interface else {}
        lines = self._steps(self._site.setup)
        lines += [f"export {k}={self._word(v)}" for k, v in (values | environment.set).items()]
        for name, value in environment.prepend.items():
            lines.append(f'export {name}={self._word(value)}"${{{name}:+:${name}}}"')
        return lines + [f"unset {name}" for name in environment.unset]

    def hooks(self) -> list[str]:
        hooks, nodes = self._site.hooks, self._request.nodes
        lines = [_or_exit(line) for line in hooks.job]
        if hooks.node:
            each = f"srun --nodes={nodes} --ntasks={nodes} --ntasks-per-node=1 --export=ALL"
            script = shlex.quote("\n".join(map(_or_exit, hooks.node)))
            lines.append(f"{each} bash -c {script} || exit 1")
        return lines

    def python(self) -> str:
        """The interpreter that the ranks' guards use, with its container."""
        if self._request.guards_outside:
            return f"{literal(sys.executable)} -E"  # the site's PYTHONPATH is for its own Python
        return " ".join([*self._container(), self._interpreter()])

    def site_arguments(self) -> str:
        """For a guard outside the site's environment: how its command gets in."""
        words = [f"--site-prefix={word}" for word in self._container()]
        words.append(f"--site-python={self._interpreter()}")
        return "".join(f" {word}" for word in words) if self._request.guards_outside else ""

    def batch_python(self) -> str:
        """The script's own. It must start while the job is ending, when srun no longer can."""
        return literal(sys.executable) if self._site.container.srun_flags else self.python()

    def launcher(self) -> str:
        """What goes in front of each rank's interpreter."""
        launcher = self._site.launcher
        starters: dict[str, Callable[[list[str]], list[str]]] = {
            "srun": self._srun,
            "mpirun": self._mpirun,
            "horovodrun": self._horovodrun,
            "command": lambda flags: [*self._words(launcher.command), *flags],
        }
        words = starters[launcher.kind](self._words(launcher.flags))
        per_rank = self._devices() + [_or_exit(line) for line in self._site.hooks.rank]
        return command_line([*words, *_after(per_rank)])

    def hosts(self) -> str | None:
        """The line that sets $hosts to `name:slots,...`, if the launcher refers to it."""
        if "${hosts}" not in self.launcher():
            return None
        slots = f"{self._site.network.host_suffix}:{self._request.ranks_per_node}"
        return f"hosts=$(scontrol show hostnames | sed 's/$/{slots}/' | paste -sd,)"

    def _container(self) -> list[str]:
        container = self._site.container
        return self._words(container.prefix) + _after(self._steps(container.setup))

    def _srun(self, flags: list[str]) -> list[str]:
        request, site = self._request, self._site
        gpus = site.gpus.request if request.gpus_per_node else "none"
        return SrunLine(
            ranks=request.ranks,
            ranks_per_node=request.ranks_per_node,
            cpus_per_rank=request.cpus_per_rank,
            pmi=site.launcher.pmi,
            wrapper=sharing_gpus(request.ranks) if gpus == "per_task" else [],
            options=[f"--gpus-per-node={request.typed_gpus}"] if gpus == "srun" else [],
            arguments=[*self._words(site.container.srun_flags), *flags],
        ).words()

    def _mpirun(self, flags: list[str]) -> list[str]:
        interface = self._site.network.interface
        confined = {"btl_tcp_if_include": self._word(interface)} if interface else {}
        return MpirunLine(
            mpirun=Mpirun("mpirun", open_mpi=True, version=""),  # the one of the site's modules
            ranks=self._request.ranks,
            map_by=f"ppr:{self._request.ranks_per_node}:node",
            # Outside the script's process group, and patient, mpirun lets ranks save after SIGTERM.
            wrapper=["setsid"],
            settings={"odls_base_sigkill_timeout": "30", **confined},
            forwarded=[protocol.LAUNCH, protocol.RANKS],
            arguments=flags,
        ).words()

    def _horovodrun(self, flags: list[str]) -> list[str]:
        words = ["horovodrun", "--mpi", "-np", str(self._request.ranks), "-H", self._word("$hosts")]
        interface = self._site.network.interface
        return words + (["--network-interface", self._word(interface)] if interface else []) + flags

    def _devices(self) -> list[str]:
        gpus, count = self._site.gpus, self._request.gpus_per_node
        if gpus.visible == "as_given" or not count:
            return []
        every = ",".join(map(str, range(count)))
        if gpus.visible == "all":
            return [f"export {gpus.variable}={every}"]
        return [
            f'IFS=, read -ra given <<<"${{{gpus.variable}:-{every}}}"',
            f'export {gpus.variable}="${{given[{_LOCAL_RANK} % ${{#given[@]}}]}}"',
        ]

    def _interpreter(self) -> str:
        site, container = self._site, self._site.container
        if site.python:
            return self._word(site.python)
        activates = any(step.activate for step in site.setup)
        elsewhere = activates or container.prefix or container.srun_flags
        return "python3" if elsewhere else literal(sys.executable)

    def _steps(self, steps: list[SetupStep]) -> list[str]:
        lines = []
        for step in steps:
            if step.purge:
                lines.append("module --force purge" if step.purge == "force" else "module purge")
            elif step.use:
                lines.append(f"module use {self._word(step.use)}")
            elif step.load:
                lines.append(f"module load {' '.join(self._words(step.load))}")
            elif step.activate:
                lines.append(f"source {self._word(f'{step.activate}/bin/activate')}")
            elif step.run:
                lines.append(step.run)
        return [_or_exit(line) for line in lines]

    def _word(self, text: str) -> str:
        return expanding(text, self._request.numbers)

    def _words(self, texts: Iterable[str]) -> list[str]:
        return [self._word(text) for text in texts]


def _or_exit(line: str) -> str:
    line = line.strip()
    simple = not re.search(r"[\n#]|[&;]$", line)
    return f"{line} || exit 1" if simple else f"{{\n{line}\n}} || exit 1"


def _after(lines: list[str]) -> list[str]:
    """Words that run these lines, and then become the command that follows them."""
    script = Bash(shlex.quote("\n".join([*lines, 'exec "$@"'])))
    return ["bash", "-c", script, "bash"] if lines else []
