"""From an exception in a rank to the failure that its guard records."""

import errno
import os
import re
import traceback
from pathlib import Path

from ringleader.cluster.guard.diagnosis import VICTIM_SIGNS
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.run.lease import Busy
from ringleader.cluster.run.records import Failure, FailureKind, Role
from ringleader.cluster.run.whereabouts import FolderMoved
from ringleader.configs.errors import ApiError, DataError, UsageError

_FRAMEWORK = re.compile(
    r"site-packages/(tensorflow|keras)/|^<frozen |/runpy.py$|__autograph_generated"
)
_OURS = tuple(str(Path(__file__).parents[2] / part) for part in ("trainer", "cluster"))
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;]*m")


class RunFailure(Exception):
    """A failure that the trainer has diagnosed itself, perhaps as another rank's."""

    def __init__(
        self, kind: FailureKind, cause: str, rank: int | None = None, step: int | None = None
    ) -> None:
        super().__init__(cause)
        self.failure = Failure(kind=kind, cause=cause, rank=rank, step=step)


def as_failure(error: BaseException, heartbeat: Heartbeat, *, in_script: bool = False) -> Failure:
    if isinstance(error, RunFailure):
        return error.failure
    if isinstance(error, UsageError):
        return Failure(kind=_kind_of(error, heartbeat, in_script), cause=str(error))
    details, cause = user_traceback(error), summary(error)
    name, library = type(error).__name__, type(error).__module__.partition(".")[0]
    if isinstance(error, SystemExit):
        cause = f"it exited early with code {error.code or 0} while {heartbeat.phase}"
        return Failure(kind="exit", cause=cause, details=details)
    # By its words, since TensorFlow's writers report a full disk as exhausted resources.
    if any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT)):
        cause = f"the disk is full ({cause}); earlier checkpoints are intact, so free some room"
        return Failure(kind="storage", cause=f"{cause} and resume")
    if isinstance(error, MemoryError) or name == "ResourceExhaustedError":
        cause += " (a lower train.max_micro_batch needs less memory and gives the same result)"
        return Failure(kind="out_of_memory", cause=cause, details=details)
    # Gloo's errors are plain RuntimeErrors, which name its source file.
    of_collective = library in ("tensorflow", "torch") or "gloo/" in str(error)
    from_a_peer = of_collective and any(sign in str(error) for sign in VICTIM_SIGNS)
    role: Role = "victim" if from_a_peer or library == "mpi4py" else "culprit"
    return Failure(kind="error", cause=cause, details=details, role=role)


def _kind_of(error: UsageError, heartbeat: Heartbeat, in_script: bool) -> FailureKind:
    if isinstance(error, Busy):
        return "busy"
    if isinstance(error, FolderMoved):
        return "storage"
    if isinstance(error, ApiError):
        # A script may have worked for hours, unseen, before the call that it gets wrong.
        return "error" if in_script or heartbeat.warm else "config"
    if not heartbeat.at_work:
        return "config"
    return "data" if isinstance(error, DataError) else "error"


def summary(error: BaseException) -> str:
    """The exception in one line, without the stacks that TensorFlow and Keras pack into it."""
    text = _TERMINAL_CODES.sub("", str(error))
    name = type(error).__name__
    if "in user code:" in text:  # AutoGraph: indented frames, then the real error
        found = re.findall(r"^ {4}(?!File )(\w+): (.*(?:\n(?: {4}.*)?)*)", text, re.MULTILINE)
        name, text = found[-1] if found else (name, text)
    if text.startswith("Graph execution error"):
        text = re.sub(r"^(Graph execution|Detected at|  File |<stack).*", "", text, flags=re.M)
    text = re.split(r"Traceback \(most|Arguments received by|The op is created at|\[\[", text)[0]
    text = " ".join(re.sub(r"\{\{.*?\}\}", "", text).split())[:500]
    return "; ".join([f"{name}: {text}" if text else name, *getattr(error, "__notes__", ())])


def user_traceback(error: BaseException) -> str:
    """The traceback from the first frame that is the user's own, or all of it if none is."""
    trace = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in trace.stack if not _FRAMEWORK.search(frame.filename)]
    own = [n for n, frame in enumerate(frames) if not frame.filename.startswith(_OURS)]
    if own or "in user code:" in str(error):
        trace.stack = traceback.StackSummary.from_list(frames[own[0] :] if own else [])
    return _TERMINAL_CODES.sub("", "".join(trace.format()))
