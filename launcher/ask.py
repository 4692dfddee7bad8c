"""Asking the trainer, in a process of its own, what only TensorFlow can answer."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from ringleader.cluster.answers import AnswerT, find_answer
from ringleader.cluster.requests import ENTRY, Question
from ringleader.configs.errors import UsageError

# From an interpreter's arguments to the command that runs it, perhaps in a site's environment.
Interpreter = Callable[[list[str]], list[str]]


class NoAnswer(UsageError):
    """The trainer could not run, or died."""


def own_interpreter(arguments: list[str]) -> list[str]:
    return [sys.executable, *arguments]


def ask(
    question: Question[AnswerT],
    interpreter: Interpreter = own_interpreter,
    directory: Path | None = None,
) -> AnswerT:
    """What the trainer refuses is raised here, as the same type of error."""
    done = subprocess.run(
        interpreter(["-m", ENTRY, *question.arguments()]),
        cwd=directory,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if (answer := find_answer(done.stdout, question.answer)) is None:
        output = "\n".join(done.stderr.splitlines()[-15:])
        cause = f"{question.kind} ended with code {done.returncode} and no answer"
        raise NoAnswer(f"{cause}:\n{output}")
    return answer
