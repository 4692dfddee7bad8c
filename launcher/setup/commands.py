"""Running the programs that set-up needs, with their output kept in a log."""

import importlib.util
import re
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ringleader.cluster.processes import kill_tree
from ringleader.configs.errors import UsageError, WorkError

# -P: a folder named horovod in the working directory must not pass for the package.
PYTHON = (sys.executable, "-P")

_TELLING = re.compile(
    r"\berror:|Error:|ERROR:|CMake Error|Could NOT find|undefined (symbol|reference)"
    r"|Killed|No space left|FAILED|Illegal instruction|Segmentation fault"
)
# pip wraps every failure in these, whatever its cause.
_WRAPPING = re.compile(
    r"subprocess-exited-with-error|CalledProcessError|Failed (building|to build)"
)
_MOST_LINES = 12


class SetupError(WorkError):
    """Horovod could not be fetched, built, installed or proved; exit code 1."""


def pip(*arguments: str | Path) -> list[str]:
    if importlib.util.find_spec("pip") is None:
        raise UsageError(
            f"{sys.prefix} has no pip, which fetches and builds Horovod; "
            f"run `uv pip install pip` or `{shlex.quote(sys.executable)} -m ensurepip`"
        )
    return [*PYTHON, "-m", "pip", "--disable-pip-version-check", "--no-input", *map(str, arguments)]


def telling_lines(output: str) -> str:
    """The first errors in `output`, or else its end."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    telling: list[str] = []
    for number, line in enumerate(lines):
        if _TELLING.search(line) and not _WRAPPING.search(line):
            # CMake gives the place on one line and the reason on the next.
            telling += lines[number : number + (3 if "CMake Error" in line else 1)]
    chosen = list(dict.fromkeys(telling))[:_MOST_LINES] or lines[-_MOST_LINES:]
    return "\n".join(f"  {line[:300]}" for line in chosen)


def run(
    purpose: str,
    command: Sequence[str],
    log: Path,
    *,
    env: Mapping[str, str] | None = None,
    on_line: Callable[[str], None] | None = None,
    timeout: float | None = None,
) -> str:
    """Runs `command` and returns its output; a failure is a SetupError that names `purpose`."""
    lines = []
    with (
        log.open("a", buffering=1, encoding="utf-8") as record,
        subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process,
    ):

        def give_up() -> None:
            lines.append(f"error: no result after {timeout:g} s\n")
            kill_tree(process.pid)

        timer = threading.Timer(timeout or 0, give_up)
        try:
            if timeout:
                timer.start()
            record.write(f"$ {shlex.join(command)}\n")
            for line in process.stdout or ():
                record.write(line)
                lines.append(line)
                if on_line:
                    on_line(line)
            process.wait()
        except BaseException:
            kill_tree(process.pid)
            raise
        finally:
            timer.cancel()
    output = "".join(lines)
    if process.returncode:
        raise SetupError(f"{purpose} failed:\n{telling_lines(output)}\nThe whole log is in {log}")
    return output
