"""How a guard treats a user's own program, which may know nothing of Ringleader.

Its exit code is its word: 0 finished, 75 continue me, 130 stopped. While it does not read its
heartbeat, a wish to stop reaches it as a signal.
"""

import re
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil

from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.guard.policy import RankPolicy
from ringleader.cluster.program.advice import with_advice
from ringleader.cluster.protocol import MEASURE_MARK, Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import Failure

_WARNINGS = (signal.SIGUSR1, signal.SIGTERM)
# Only what passes every signal on has a handler for these, as a container's runtime does.
_SELDOM_CAUGHT = {signal.SIGVTALRM, signal.SIGXCPU}

NEEDS_CALLBACK = (
    "`scale` times a Keras script that calls trainer.distribute(model), and then "
    "model.fit(..., callbacks=[trainer.RunCallback()]), and no custom training loop"
)


class ProgramPolicy(RankPolicy):
    is_command = shows_errors = exits_after_failure = True

    def __init__(self, folder: RunFolder, grace: float) -> None:
        """`grace`: how long the program may take over a stop on purpose."""
        self._folder = folder
        self._grace = grace
        self._sent: set[signal.Signals] = set()
        self._deadline = float("inf")

    def relay(self, heartbeat: Heartbeat, child: psutil.Process, terminated: bool) -> None:
        if not heartbeat.stop or heartbeat.heeds_stops:
            return
        if heartbeat.stop == Exit.STOPPED:
            self._deadline = min(self._deadline, time.monotonic() + self._grace)
        if time.monotonic() > self._deadline:
            self._send(child, signal.SIGKILL)
        elif heartbeat.stop == Exit.STOPPED or terminated:
            self._send(child, signal.SIGTERM)
        elif not self._sent:
            # A warning would kill a program that does not listen for it, with time still left.
            caught = _heard_signals(child)
            for number in [number for number in _WARNINGS if number in caught][:1]:
                self._send(child, number)

    def ending(self, code: int, heartbeat: Heartbeat) -> Exit | None:
        signalled = bool(self._sent) or (bool(heartbeat.stop) and code == -signal.SIGTERM)
        if signalled and heartbeat.stop == Exit.STOPPED:
            return Exit.STOPPED
        if code in (Exit.FINISHED, Exit.INTERRUPTED, Exit.STOPPED):
            return Exit(code)
        if signalled and code in (-signal.SIGTERM, 128 + signal.SIGTERM):
            # Without a checkpoint to go on from, a continuation would start from nothing.
            return Exit.INTERRUPTED if self._folder.checkpoint_steps() else Exit.STOPPED
        return None

    def complete(self, failure: Failure, heartbeat: Heartbeat, tail: str) -> None:
        if heartbeat.step:  # most programs count none
            super().complete(failure, heartbeat, tail)
        if failure.kind == "exit":
            failure.details = failure.details or tail
        if failure.kind in ("error", "exit"):
            failure.cause = with_advice(failure.cause, failure.details)

    def _send(self, child: psutil.Process, number: signal.Signals) -> None:
        if number not in self._sent:
            self._sent.add(number)
            with suppress(psutil.Error):
                child.send_signal(number)


class MeasuredScriptPolicy(ProgramPolicy):
    """For a script in a scaling study. Nothing of its command may run after the timed steps."""

    exits_after_failure = False

    def __init__(self, folder: RunFolder, grace: float, startup_timeout: float) -> None:
        super().__init__(folder, grace)
        self._startup_timeout = startup_timeout
        self._unwatched_since = time.monotonic()
        self._ended_early = False

    def relay(self, heartbeat: Heartbeat, child: psutil.Process, terminated: bool) -> None:
        super().relay(heartbeat, child, terminated)
        now = time.monotonic()
        if heartbeat.watched:  # as its staging and its fit are
            self._unwatched_since = now
        elif heartbeat.ending is not None:  # and it has left MPI
            self._send(child, signal.SIGKILL)
        elif now - self._unwatched_since > self._startup_timeout:
            cause = "the script has not come to a fit within watchdog.startup_timeout"
            heartbeat.report(Failure(kind="config", cause=f"{cause}; {NEEDS_CALLBACK}"))

    def ending(self, code: int, heartbeat: Heartbeat) -> Exit | None:
        if heartbeat.ending is not None:
            return heartbeat.ending
        ending = super().ending(code, heartbeat)
        self._ended_early = ending == Exit.FINISHED
        return None if self._ended_early else ending

    def complete(self, failure: Failure, heartbeat: Heartbeat, tail: str) -> None:
        if self._ended_early:
            failure.kind, failure.cause = "config", f"the script ran no fit; {NEEDS_CALLBACK}"
        elif self._is_too_old(f"{failure.cause}\n{failure.details}\n{tail}"):
            failure.kind, failure.details = "config", ""
            failure.cause = (
                "the Ringleader in the script's environment is too old for `scale`; upgrade it to "
                "the version that started this job"
            )
        super().complete(failure, heartbeat, tail)

    def _is_too_old(self, output: str) -> bool:
        """An earlier release fails in `init`, on the job's config or on its heartbeat."""
        unknown_key = rf"{re.escape(str(self._folder.config))}:\d+: unknown key"
        return bool(re.search(f"{unknown_key}|No such file or directory: '{MEASURE_MARK}", output))


def _heard_signals(process: psutil.Process) -> set[int]:
    caught = _caught_signals(process.pid)
    with suppress(psutil.Error):
        if caught >= _SELDOM_CAUGHT and (children := process.children()):
            return set().union(*map(_heard_signals, children))
    return caught


def _caught_signals(pid: int) -> set[int]:
    try:
        found = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_text("latin-1"))
    except OSError:
        return set()
    mask = int(found[1], 16) if found else 0
    return {number for number in range(1, 65) if mask >> (number - 1) & 1}
