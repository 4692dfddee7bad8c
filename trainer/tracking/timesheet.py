"""Where a rank's time goes."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.run.records import WORK


class Timesheet:
    """Books an attempt's time as each piece of work ends, in the page that outlives the rank.

    Work that never ends is never booked.
    """

    def __init__(self, heartbeat: Heartbeat, now: Callable[[], float] = time.monotonic) -> None:
        self._heartbeat = heartbeat
        self._now = now
        self._since = now()
        self._stepped = False
        heartbeat.timesheet[:] = [0.0] * len(WORK)

    def step(self, input_seconds: float) -> None:
        """The first step counts as compiling, and so does any other that had to."""
        compiled = self._heartbeat.compiled or not self._stepped
        self._heartbeat.compiled, self._stepped = False, True
        self._book("input", input_seconds)
        self._book("compile" if compiled else "training", self._lap() - input_seconds)

    @contextmanager
    def pause(self, purpose: str) -> Iterator[None]:
        """Summaries and profiles count as saving."""
        before = self._lap()
        if self._stepped:  # the device has caught up
            self._book("training", before)
        try:
            yield
        finally:
            self._book(purpose if purpose in WORK else "saving", self._lap())

    def _lap(self) -> float:
        then, self._since = self._since, self._now()
        return self._since - then

    def _book(self, work: str, seconds: float) -> None:
        self._heartbeat.timesheet[WORK.index(work)] += seconds
