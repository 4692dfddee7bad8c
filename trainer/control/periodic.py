"""Periodic actions, and when each is due. What is due stays due until done, across attempts too."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ringleader.configs.units import Duration
from ringleader.trainer.control.progress import TrainingProgress


@dataclass(frozen=True)
class PeriodicAction:
    name: str  # checkpoints store it
    every: Duration | None = None
    at_end: bool = False
    after_first_step: bool = False  # of each attempt
    after_warm_start: bool = False
    yields_to_stop: bool = False  # it is long, so a stop leaves it to the next attempt


class Timer:
    """Due once another whole interval is over, or the step `at` is reached, until it is reset."""

    def __init__(
        self, progress: TrainingProgress, every: Duration | None, at: int | None = None
    ) -> None:
        self.at = at
        self._progress = progress
        self._every = every
        self._seen = self._intervals(progress)

    @property
    def due(self) -> bool:
        return self.is_due(self._progress)

    def is_due(self, progress: TrainingProgress) -> bool:
        reached = self.at is not None and progress.step >= self.at
        return reached or self._intervals(progress) > self._seen

    def reset(self) -> None:
        self.at, self._seen = None, self._intervals(self._progress)

    def _intervals(self, progress: TrainingProgress) -> int:
        return math.floor(progress.measure(self._every)) if self._every else 0


class ActionSchedule:
    def __init__(
        self,
        actions: Iterable[PeriodicAction],
        progress: TrainingProgress,
        saved: Mapping[str, Any],
        warm_started: bool = False,
    ) -> None:
        """`saved` holds the `state` of an earlier attempt's schedule, if there was one."""
        self._progress = progress
        self._last_done: dict[str, int] = dict(saved.get("done", {}))
        self._timers = {action: Timer(progress, action.every) for action in actions}
        for action, timer in self._timers.items():
            if action.name in saved.get("due", ()) or (warm_started and action.after_warm_start):
                timer.at = progress.step
            elif action.after_first_step:
                timer.at = progress.step + 1

    def due(self, finished: bool) -> list[PeriodicAction]:
        return [action for action in self._timers if self.is_due(action, finished)]

    def is_due(
        self, action: PeriodicAction, finished: bool, at: TrainingProgress | None = None
    ) -> bool:
        at = at or self._progress
        done_here = self._last_done.get(action.name) == at.step
        return self._timers[action].is_due(at) or (finished and action.at_end and not done_here)

    def did(self, action: PeriodicAction) -> None:
        self._timers[action].reset()
        self._last_done[action.name] = self._progress.step

    def state(self, finished: bool, at: TrainingProgress | None = None) -> dict[str, Any]:
        """`at` may be an earlier step, if nothing has been done since."""
        due = sorted(action.name for action in self._timers if self.is_due(action, finished, at))
        return {"due": due, "done": dict(self._last_done)}
