"""A site's set-up and interpreter, as lines of bash."""

import shlex
import sys
from collections.abc import Iterable

from ringleader.launcher.backends.slurm.resources.request import Request
from ringleader.launcher.backends.slurm.script import steps
from ringleader.launcher.backends.slurm.script.quoting import Bash, expanding, literal, or_exit
from ringleader.launcher.backends.slurm.sites import SetupStep

_INTERFACE_VARIABLES = ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME")


class Shell:
    def __init__(self, request: Request, marked: bool = False) -> None:
        """`marked`: the set-up names each step in its output."""
        self._marked = marked
        self._request = request
        self._site = request.site

    def setup(self) -> list[str]:
        """Modules and variables: all that is as safe to run on a login node as in the job."""
        environment, interface = self._site.environment, self._site.network.interface
        values = dict.fromkeys(_INTERFACE_VARIABLES, interface) if interface else {}
        lines = self._steps(self._site.setup)
        lines += [f"export {k}={self.word(v)}" for k, v in (values | environment.set).items()]
        for name, value in environment.prepend.items():
            lines.append(f'export {name}={self.word(value)}"${{{name}:+:${name}}}"')
        return lines + [f"unset {name}" for name in environment.unset]

    def on_login_node(self, setup: list[str], words: list[str]) -> list[str]:
        """A command that runs the `setup` lines, and then `words` with its own arguments."""
        # The run folder may not exist yet, and a container refuses to bind what is missing.
        script = "\n".join(['run="$PWD"', *setup, " ".join(["exec", *words, '"$@"'])])
        return ["bash", *["-l"] * self._site.login_shell, "-c", script, "bash"]

    def hooks(self) -> list[str]:
        hooks, nodes = self._site.hooks, self._request.nodes
        lines = [or_exit(line) for line in hooks.job]
        if hooks.node:
            each = f"srun --nodes={nodes} --ntasks={nodes} --ntasks-per-node=1 --export=ALL"
            script = shlex.quote("\n".join(map(or_exit, hooks.node)))
            lines.append(f"patiently {each} bash -c {script} || exit 1")
        return lines

    def python(self) -> str:
        """The interpreter that the ranks' guards use, with its container."""
        if self._request.guards_outside:
            return f"{literal(sys.executable)} -E"  # the site's PYTHONPATH is for its own Python
        return " ".join([*self.container(), self._interpreter()])

    def python_name(self) -> str:
        """For a message: the site's interpreter, after its container's prefix."""
        return " ".join([*self.words(self._site.container.prefix), self._interpreter()])

    def site_arguments(self) -> str:
        """For a guard outside the site's environment: how its command gets in."""
        words = [f"--site-prefix={word}" for word in self.container()]
        words.append(f"--site-python={self._interpreter()}")
        return "".join(f" {word}" for word in words) if self._request.guards_outside else ""

    def batch_python(self) -> str:
        """The script's own. It must start while the job is ending, when srun no longer can."""
        return literal(sys.executable) if self._site.container.srun_flags else self.python()

    def container(self) -> list[str]:
        """The words that enter the container, and take its own steps."""
        container = self._site.container
        return self.words(container.prefix) + after(self._steps(container.setup))

    def _interpreter(self) -> str:
        site, container = self._site, self._site.container
        if site.python:
            return self.word(site.python)
        activates = any(step.activate for step in site.setup)
        elsewhere = activates or container.prefix or container.srun_flags
        return "python3" if elsewhere else literal(sys.executable)

    def _steps(self, some: list[SetupStep]) -> list[str]:
        return steps.bash(some, self.word, self._marked)

    def word(self, text: str) -> str:
        return expanding(text, self._request.numbers)

    def words(self, texts: Iterable[str]) -> list[str]:
        return [self.word(text) for text in texts]


def after(lines: list[str]) -> list[str]:
    """Words that run these lines, and then become the command that follows them."""
    script = Bash(shlex.quote("\n".join([*lines, 'exec "$@"'])))
    return ["bash", "-c", script, "bash"] if lines else []
