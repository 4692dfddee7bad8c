"""One rank of a user's own command: its share of the cores, its place, and the tuned settings."""

import os
import re
import shutil
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from ringleader.cluster import protocol
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.placement import Placement
from ringleader.cluster.program import torchrun
from ringleader.cluster.program.source import ProgramSource
from ringleader.cluster.requests import CommandRequest, MeasureScriptRequest
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import Failure
from ringleader.cluster.tuning import tune
from ringleader.configs.command import PythonCall, is_python, is_script
from ringleader.configs.loader import expand_path
from ringleader.configs.schema import Config

_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)
# The file of an interpreter that can run script.py, and is no wrapper around a container.
_PLAIN_PYTHON = re.compile(r"python3\.([7-9]|\d\d)")


def become_command(
    request: CommandRequest,
    config: Config,
    folder: RunFolder,
    placement: Placement,
    staged: Mapping[str, Path],
    heartbeat: Heartbeat,
) -> NoReturn:
    if isinstance(request, MeasureScriptRequest):
        steps = f"{protocol.MEASURE_MARK}{request.warmup},{request.steps}"
        os.environ[protocol.HEARTBEAT] = f"{steps}:{os.environ[protocol.HEARTBEAT]}"
        # The script takes its cores, once it can ask the other ranks for theirs.
        threads = min(placement.threads, config.resources.cpus_per_rank or placement.threads)
        placement = replace(placement, threads=threads)
    else:
        placement.bind()
    tune(config, any_program=True)
    defaults = dict.fromkeys(_THREAD_COUNTS, str(placement.threads)) | {
        "TF_NUM_INTEROP_THREADS": str(min(placement.threads, 2)),
        "PYTHONUNBUFFERED": "1",
    }
    # PBS sets these two alike, by default to all of a host's cores, which its ranks divide.
    whole = os.environ.get("NCPUS", "")
    if whole.isdecimal() and os.environ.get("OMP_NUM_THREADS") == whole:
        os.environ["OMP_NUM_THREADS"] = str(min(int(whole), placement.threads))
    os.environ.update(defaults | dict(os.environ) | {protocol.RUN_DIR: str(folder.path)})
    for name, text in config.paths.items():
        with suppress(KeyError):
            variable = protocol.PATH_PREFIX + re.sub(r"\W", "_", name, flags=re.ASCII).upper()
            os.environ[variable] = str(staged.get(name) or expand_path(text).absolute())
    command = list(config.command)
    if request.site_python and is_python(command[0]) and "/" not in command[0]:
        command[0] = request.site_python
    programs = Path(command[0]).absolute().parent
    if is_python(command[0]) and "/" in command[0] and _is_environment(programs.parent):
        _prepend("PATH", [str(programs)])  # so that what it starts is its own too
    elif not request.site_python and sys.prefix != sys.base_prefix:
        _prepend("PATH", [os.path.dirname(sys.executable)])
    if frozen := [entry for entry in sys.path if Path(entry).is_relative_to(folder.code)]:
        _prepend("PYTHONPATH", frozen)
        os.environ["PYTHONDONTWRITEBYTECODE"] = "1"

    prefix = request.site_prefix
    command = [*prefix, *command] if prefix else _wrapped(command, bool(frozen))
    # Python ignores the first two, a batch script the others, and exec keeps that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ, *protocol.STOP_SIGNALS):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, protocol.STOP_SIGNALS)
    source = ProgramSource.read(config.command, [*map(Path, frozen), Path.cwd()])
    try:
        torchrun.set_variables(source, folder, config.watchdog.startup_timeout)
    except OSError as error:
        heartbeat.report(Failure(kind="launch", cause=f"the ranks cannot meet: {error}"))
        os._exit(protocol.Exit.FAILED)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        heartbeat.report(Failure(kind="config", cause=f"cannot run {command[0]}: {error.strerror}"))
    os._exit(protocol.Exit.USAGE)


def _is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


def _prepend(name: str, entries: list[str]) -> None:
    os.environ[name] = os.pathsep.join(filter(None, [*entries, os.environ.get(name)]))


def _wrapped(command: list[str], frozen: bool) -> list[str]:
    """Python code runs inside `script`, which reports how it fails."""
    call, found = PythonCall.parse(command), shutil.which(command[0])
    if call is None or found is None:
        return command
    code = "frozen" if frozen else "live"
    if os.path.dirname(os.path.abspath(found)) == os.path.dirname(sys.executable):
        wrapper = ["-P", "-m", "ringleader.cluster.program.script", code, ""]
    elif _PLAIN_PYTHON.fullmatch(Path(found).resolve().name) and not is_script(found):
        wrapper = [str(Path(__file__).with_name("script.py")), code, protocol.FAILURE_MARK]
    else:
        return command
    return [*command[: call.start], *wrapper, *command[call.start :]]
