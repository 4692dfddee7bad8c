"""What every back end checks of its jobs before they start."""

import json
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from ringleader.cluster.program.source import ProgramSource
from ringleader.cluster.requests import ParamsQuestion
from ringleader.cluster.versions import cannot_save
from ringleader.configs.command import PythonCall, is_python, script_place
from ringleader.configs.errors import UsageError
from ringleader.launcher.ask import Interpreter, ask, own_interpreter
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.messages import tell
from ringleader.launcher.setup.installed import has_silent_keras_fault

_BARE_PYTHON = re.compile(r"(?<![\w/.-])python[\d.]*\b")
_COMMENT = re.compile(r"(^|\s)#(?!!).*", re.MULTILINE)
_ENTERS_ANOTHER = re.compile(
    r"(?<![\w.-])(apptainer|singularity|shifter|docker|podman|enroot)\s"
    r"|\b(conda|(micro)?mamba)\s+(run|activate)\b|\bmodule\s+(load|add)\b"
)
_ACTIVATED = re.compile(r"([^\s\"']*)/activate\b")


def uses_own_horovod(job: Job) -> bool:
    return _in_own_environment(job) and not _is_of_other_framework(job)


def _is_of_other_framework(job: Job) -> bool:
    command = job.loaded.config.command
    return job.is_command and ProgramSource.read(command, [job.directory]).is_of_other_framework


def _in_own_environment(job: Job) -> bool:
    """Whether the job's ranks run in Ringleader's own environment, as far as its words tell."""
    if not job.is_command:
        return True
    command, own = job.loaded.config.command, os.path.dirname(sys.executable)
    found = _find(job, command[0])
    is_beside = found is not None and os.path.dirname(os.path.abspath(found)) == own
    if is_python(command[0]) or (is_beside and sys.prefix != sys.base_prefix):
        return is_beside
    words, place = " ".join(command), script_place(command)
    if place is not None and (script := job.directory / command[place]).is_file():
        text = script.read_text(errors="replace")
        words += " " + (
            text.partition("\n")[0] if script.suffix == ".py" else _COMMENT.sub("", text)
        )
    activated = {(job.directory / name).resolve() for name in _ACTIVATED.findall(words)}
    leaves = activated - {Path(own).resolve()} or _ENTERS_ANOTHER.search(words)
    return bool(_BARE_PYTHON.search(words)) and not leaves


def check_command(job: Job, runs_here: bool = True) -> None:
    """`runs_here`: the ranks get this very environment, and not a site's own."""
    command = job.loaded.config.command
    call, name = PythonCall.parse(command), command[0]
    if call and call.kind == "file" and not (job.directory / call.target).exists():
        raise UsageError(f"there is no file {call.target}")
    if not runs_here:
        tell(f"not checked: whether the site's environment has {name}, and its Horovod")
        return
    if not _find(job, name):
        hint = f"; did you mean `python {name}`?" if name.endswith(".py") else ""
        raise UsageError(f"{name} is not a program that can be run{hint}")
    if is_python(name) and not _in_own_environment(job):  # any other may start our Python
        return
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.prefix
    if "/" not in name and is_python(name) and Path(active).resolve() != Path(sys.prefix).resolve():
        tell(f"note: {name} is Ringleader's own; for the active one, write {active}/bin/{name}")
    if _is_of_other_framework(job):
        return
    if problem := cannot_save():
        tell(f"warning: {problem}")
    if has_silent_keras_fault():
        tell(
            "warning: with this Horovod, hvd.DistributedOptimizer does not average on Keras 3, and "
            "each rank silently trains its own model; use ringleader.trainer.distribute, or build "
            "a patched Horovod with `ringleader setup --force`"
        )


def check_params(
    jobs: Sequence[Job], interpreter: Interpreter = own_interpreter, partial: bool = False
) -> None:
    """Only the task knows its params. One process answers for all, since importing it is slow."""
    sources = {task_and_params(job): job.source for job in jobs if job.trains}
    if sources:
        for text in ask(ParamsQuestion(tuple(sources.values()), partial), interpreter).unchecked:
            tell(f"not checked: {text}")


def task_and_params(job: Job) -> str:
    return json.dumps([job.loaded.config.task, job.loaded.config.params], sort_keys=True)


def _find(job: Job, name: str) -> str | None:
    folders = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    return shutil.which(str(job.directory / name) if "/" in name else name, path=folders)
