"""What starting a job returns."""

import math
import threading
import time
from typing import Any

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.stop_requests import request_stop
from ringleader.cluster.supervision.verdict import Outcome
from ringleader.launcher.api import control
from ringleader.launcher.api.preparation import Preparation
from ringleader.launcher.backends.base import StartedJob
from ringleader.launcher.backends.followers import cancel_followers
from ringleader.launcher.summary import announce

_TICK_SECONDS = 0.3


class RunHandle:
    def __init__(
        self, folder: RunFolder, state: StartedJob | Outcome, prepared: Preparation | None = None
    ) -> None:
        self.folder = folder
        self._state = state
        self._prepared = prepared
        self._polling = threading.Lock()

    @property
    def outcome(self) -> Outcome | None:
        """Of a job that never started, or that `wait` has seen end."""
        return self._state if isinstance(self._state, Outcome) else None

    def wait(self, seconds: float = math.inf, tells_refusal: bool = True) -> Outcome | None:
        """How the job ended, or None if it goes on for longer than this."""
        deadline = time.monotonic() + seconds
        while True:
            tick = min(max(0, deadline - time.monotonic()), _TICK_SECONDS)
            if self._polling.acquire(timeout=tick):  # any number of threads may wait
                try:
                    self._poll(tick, tells_refusal)
                finally:
                    self._polling.release()
            if self.outcome or time.monotonic() >= deadline:
                return self.outcome

    def stop(self, reason: str = "stop requested") -> None:
        """Have the job save and end."""
        if not isinstance(self._state, Outcome):
            self._request_stop(self._state.record.id, reason)
            control.withdraw(self._state.record)

    def kill(self, reason: str = "killed") -> None:
        """End the job at once, unsaved."""
        if not isinstance(self._state, Outcome):
            self._request_stop(self._state.record.id, reason)
            self._state.kill()

    def status(self) -> dict[str, Any]:
        return control.status(self.folder)

    def _poll(self, seconds: float, tells_refusal: bool) -> None:
        if not isinstance(started := self._state, Outcome) and (outcome := started.poll(seconds)):
            if tells_refusal or outcome.exit != Exit.USAGE:
                announce(self.folder, outcome, started.job.is_lasting_run)
            if outcome.exit == Exit.USAGE and self._prepared:
                self._prepared.undo()
            elif outcome.exit == Exit.FAILED and self._prepared:
                self._prepared.take_back()
            self._state = outcome

    def _request_stop(self, job: str, reason: str) -> None:
        if not self.folder.job_end(job).exists():  # or a failure would come to read as a stop
            request_stop(self.folder, job, reason)
            cancel_followers(self.folder, reason)
