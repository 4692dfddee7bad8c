"""Training some of a sweep's points: as a job array, or here on shares of what there is."""

from collections import deque
from collections.abc import Sequence

from ringleader.cluster.protocol import Exit
from ringleader.configs.units import counted
from ringleader.launcher import messages
from ringleader.launcher.api import control
from ringleader.launcher.api.handle import RunHandle
from ringleader.launcher.api.launch import launch_many, needs_work
from ringleader.launcher.backends.polling import sharing_answers
from ringleader.launcher.backends.registry import backend_for
from ringleader.launcher.commands.follow import Ending, follow
from ringleader.launcher.commands.sweep.grid import Point
from ringleader.launcher.messages import prefixed, say, tell
from ringleader.launcher.target import Target

ARRAY_LIMIT = 4


@sharing_answers()
def unfinished(points: Sequence[Point]) -> tuple[list[Point], int]:
    """The idle ones that need work, and how many have a job. A folder may refuse its point."""
    for point in points:
        control.refuse_if_unanswered(point.job.folder)
    idle = [point for point in points if point.job.fresh or not control.is_active(point.job.folder)]
    return [point for point in idle if needs_work(point.job)], len(points) - len(idle)


def repeating(points: Sequence[Point]) -> str:
    """How to go on, in words."""
    return "the same command " + ("without --fresh" if points[0].job.fresh else "again")


class Runner:
    def __init__(self, target: Target, max_parallel: int | None) -> None:
        self.target = target
        self.limit = max_parallel or (ARRAY_LIMIT if target.queued else 1)
        whole = backend_for(target)
        self._shares = whole.divided(self.limit) if self.limit > 1 else [whole]
        if not target.queued and (fit := len(self._shares)) < self.limit:
            tell(f"note: the GPUs or cores are enough for only {counted(fit, 'point')} at once")

    def render(self, points: Sequence[Point]) -> str:
        """It also refuses what cannot be started together."""
        jobs, shares = [point.job for point in points], self._shares
        if self.target.queued and jobs:
            return shares[0].render(*jobs, limit=self.limit).rstrip("\n")
        return "\n".join(shares[n % len(shares)].render(job) for n, job in enumerate(jobs))

    def check(self, points: Sequence[Point]) -> None:
        if points:
            self._shares[0].check(*(point.job for point in points))

    def run(self, points: Sequence[Point]) -> Ending:
        """Returns once they have ended or, without --wait, are queued."""
        try:
            return self._as_array(points) if self.target.queued else self._here(points)
        except KeyboardInterrupt:
            return Ending([], signalled=True)

    def _as_array(self, points: Sequence[Point]) -> Ending:
        groups = launch_many((point.job for point in points), self._shares[0], self.limit)
        return follow([handle for group in groups for handle in group], self.target)

    def _here(self, points: Sequence[Point]) -> Ending:
        waiting, side_by_side = deque(enumerate(points, 1)), len(self._shares) > 1
        running: list[RunHandle | None] = [None] * len(self._shares)

        def start_another() -> tuple[RunHandle, str] | None:
            outcomes = [handle.outcome for handle in running if handle]
            # The allocation that the later points would use is ending.
            if any(outcome and outcome.exit == Exit.INTERRUPTED for outcome in outcomes):
                return None
            for place, handle in enumerate(running):
                while waiting and (handle is None or handle.outcome):
                    number, point = waiting.popleft()
                    say(f"\n--- point {number} of {len(points)}: {point.label}")
                    with prefixed(prefix := f"[{number}] " if side_by_side else ""):
                        groups = launch_many([point.job], self._shares[place], 1)
                        if started := [one for group in groups for one in group]:
                            running[place] = started[0]
                            return started[0], prefix
            return None

        bars = messages.progress.handlers
        messages.progress.handlers = [] if side_by_side else bars  # one bar cannot show several
        try:
            return follow([], self.target, start_another)
        finally:
            messages.progress.handlers = bars


def exit_of(ending: Ending, points: int) -> Exit:
    if ending.signalled:
        return Exit.STOPPED
    if Exit.INTERRUPTED in ending.exits and len(ending.exits) < points:
        return Exit.INTERRUPTED
    if Exit.FAILED in ending.exits or Exit.USAGE in ending.exits:
        return Exit.FAILED
    return max(ending.exits, default=Exit.FINISHED)
