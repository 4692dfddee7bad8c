"""One rank of a user's own command: its share of the cores, the tuned settings and a guard."""

import argparse
import os
import shutil
import signal
import sys
from pathlib import Path
from typing import NoReturn

from ringleader.cluster import protocol
from ringleader.cluster.guard.guard import Guard
from ringleader.cluster.guard.program import Program
from ringleader.cluster.guard.pulse import Pulse
from ringleader.cluster.placement import Placement, Started, place_alone
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import Failure
from ringleader.configs.command import PythonCall
from ringleader.configs.loader import load
from ringleader.configs.schema import Config
from ringleader.trainer.comm.tuning import tune

_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("source", nargs="+", help="the config and its overrides")
    parser.add_argument("--run-dir", type=RunFolder.at, required=True)
    options = parser.parse_intermixed_args()
    folder, config = options.run_dir, load(options.source[0], options.source[1:]).config
    folder.create()
    placement = place_alone()
    program = Program(folder, config.resources.save_margin)
    guard = Guard(folder, Started.read(), config.watchdog, program)
    return guard.run(lambda pulse: _become(config, folder, placement, pulse))


def _become(config: Config, folder: RunFolder, placement: Placement, pulse: Pulse) -> NoReturn:
    placement.bind()
    tune(config.allreduce.algorithm, any_program=True)
    defaults = dict.fromkeys(_THREAD_COUNTS, str(placement.threads)) | {
        "TF_NUM_INTEROP_THREADS": str(min(placement.threads, 2)),
        "PYTHONUNBUFFERED": "1",
    }
    os.environ.update(defaults | dict(os.environ) | {protocol.RUN_DIR: str(folder.path)})
    if sys.prefix != sys.base_prefix:
        _prepend("PATH", [os.path.dirname(sys.executable)])
    if frozen := [entry for entry in sys.path if Path(entry).is_relative_to(folder.code)]:
        _prepend("PYTHONPATH", frozen)
        os.environ["PYTHONDONTWRITEBYTECODE"] = "1"

    command = _wrapped(config.command, bool(frozen))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, protocol.STOP_SIGNALS)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        pulse.report(Failure(kind="config", cause=f"cannot run {command[0]}: {error.strerror}"))
    os._exit(protocol.Exit.USAGE)


def _prepend(name: str, entries: list[str]) -> None:
    os.environ[name] = os.pathsep.join(filter(None, [*entries, os.environ.get(name)]))


def _wrapped(command: list[str], frozen: bool) -> list[str]:
    """Code for this environment's Python runs inside `script`, which reports how it fails."""
    call, found = PythonCall.parse(command), shutil.which(command[0])
    own = os.path.dirname(sys.executable)
    if call is None or found is None or os.path.dirname(os.path.abspath(found)) != own:
        return command
    wrapper = ["-P", "-m", "ringleader.trainer.modes.script", "frozen" if frozen else "live"]
    return [*command[: call.start], *wrapper, *command[call.start :]]


if __name__ == "__main__":
    sys.exit(main())
