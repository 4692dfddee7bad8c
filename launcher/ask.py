"""Asking a private trainer mode what only TensorFlow can answer."""

import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ringleader.cluster.protocol import ANSWER_MARK
from ringleader.configs.errors import UsageError

# From an interpreter's arguments to the command that runs it, perhaps in a site's environment.
Interpreter = Callable[[list[str]], list[str]]


class NoAnswer(UsageError):
    """The mode could not run, or died."""


def own_interpreter(arguments: list[str]) -> list[str]:
    return [sys.executable, *arguments]


def ask(
    mode: str,
    arguments: Sequence[str],
    interpreter: Interpreter = own_interpreter,
    directory: Path | None = None,
) -> dict[str, Any]:
    """The mode's answer. What it refuses is raised as a UsageError."""
    command = interpreter(["-m", f"ringleader.trainer.modes.{mode}", *arguments])
    done = subprocess.run(
        command,
        cwd=directory,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    _, mark, rest = done.stdout.rpartition(ANSWER_MARK)
    if not mark:
        output = "\n".join(done.stderr.splitlines()[-15:])
        raise NoAnswer(f"{mode} ended with code {done.returncode} and no answer:\n{output}")
    answer: dict[str, Any] = json.loads(rest.partition("\n")[0])
    if "error" in answer:
        raise UsageError(answer["error"])
    return answer
