"""From what a guard saw of its rank to a failure with a cause."""

import json
import signal

import psutil

from ringleader.cluster import protocol
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.guard.watchdog import Watchdog
from ringleader.cluster.run.records import Failure, Role
from ringleader.configs.units import in_words

_MPI_ADVICE = (
    "MPI could not start.\nThe command that starts the ranks must suit the MPI library that "
    "mpi4py and Horovod use: its own mpirun, or srun with a PMI that it supports, such as "
    "--mpi=pmix (`srun --mpi=list`). `ringleader doctor` checks this."
)
# What a rank prints when MPI, Horovod or Gloo brings it down because another rank is gone.
VICTIM_SIGNS = (
    "Horovod has been shut down",
    "Horovod background loop uncaught exception",
    "failed, see MPI output for details",
    "Connection reset by peer",
    "Connection closed by peer",
    # Horovod prints ncclGetErrorString's words, and not the error's name.
    "remote process exited or there was a network error",
    "NCCL async error",
)


def of_exit(code: int, heartbeat: Heartbeat, tail: str, terminated: bool, oom: bool) -> Failure:
    """Why a rank ended early. `code` is negative for a signal; `oom`: the OOM killer struck."""
    during = f" while {heartbeat.phase}" if heartbeat.watched else ""
    role: Role = "victim" if terminated else "culprit"
    if code == -signal.SIGKILL and oom:
        cause = f"the kernel killed it for lack of memory{during}"
        return Failure(kind="out_of_memory", cause=cause, details=tail)
    if code == -signal.SIGKILL or -code in protocol.STOP_SIGNALS:
        cause = f"it was killed by {signal.Signals(-code).name}{during}"
        return Failure(kind="killed", cause=cause, details=tail, role=role)
    if heartbeat.library == "MPI":
        return Failure(kind="launch", cause=_MPI_ADVICE, details=tail, role=role)
    # MPI aborts a rank whose peer is gone.
    aborted = code != 0 and code != -signal.SIGSEGV
    brought_down = aborted and (heartbeat.waiting or any(sign in tail for sign in VICTIM_SIGNS))
    role = "victim" if brought_down else "culprit"
    if code < 0:
        cause = f"it crashed with signal {-code} ({signal.strsignal(-code)}){during}"
        return Failure(kind="crash", cause=cause, details=tail, role=role)
    early = " early" if heartbeat.watched else ""
    cause = f"it exited{early} with code {code}{during}"
    return Failure(kind="exit", cause=cause, details=tail, role=role)


def of_report(text: bytes) -> Failure:
    """From a script whose Python knows nothing of Ringleader."""
    failure = Failure.model_validate(json.loads(text))
    failure.role = "victim" if any(sign in failure.details for sign in VICTIM_SIGNS) else "culprit"
    return failure


def of_orphan(terminated: bool) -> Failure:
    cause = "the process of mpirun or srun that started it died"
    return Failure(kind="lost", cause=cause, role="victim" if terminated else "suspect")


def of_stall(watchdog: Watchdog, heartbeat: Heartbeat) -> Failure:
    if watchdog.frozen > 1:
        cause = (
            f"it was stopped by a signal for {in_words(watchdog.frozen)} while {heartbeat.phase}"
        )
        return Failure(kind="hang", cause=cause)
    span = in_words(watchdog.stalled)
    if heartbeat.waiting or watchdog.stalled < watchdog.limit / 2:
        cause = f"it waited {span} for the other ranks while {heartbeat.phase}, as they did for it"
        return Failure(kind="hang", cause=cause, role="victim")
    setting = "startup_timeout" if heartbeat.patient else "timeout"
    cause = f"it made no progress for {span} while {heartbeat.phase} (watchdog.{setting})"
    return Failure(kind="hang", cause=cause, role="suspect")


def links_up() -> set[str]:
    try:
        return {name for name, link in psutil.net_if_stats().items() if link.isup}
    except OSError:
        return set()
