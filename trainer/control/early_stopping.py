"""The validation scores so far: how each ranks, whether they end the run early, and plateaus."""

from collections.abc import Mapping
from typing import Any

from ringleader.cluster.run.scores import ScoreHistory
from ringleader.cluster.run.tables import Row
from ringleader.configs.errors import UsageError, suggestion
from ringleader.configs.schedules import Plateau
from ringleader.configs.schema import Validate
from ringleader.trainer.control.progress import TrainingProgress


class EarlyStopping:
    def __init__(self, rule: Validate, saved: Mapping[str, Any], keep_best: int = 0) -> None:
        """`saved` holds the `state` of an earlier attempt, if there was one."""
        self._rule = rule
        self._history = ScoreHistory(saved, keep_best)
        self._saved_plateaus = saved.get("plateaus", {})
        self._plateaus: Mapping[str, Plateau] = {}
        self._progress: TrainingProgress | None = None
        self.triggered = self._history.ends_the_run(rule)

    def drive(self, plateaus: Mapping[str, Plateau], progress: TrainingProgress) -> None:
        """These, by objective, go on from their saved state, and hear of the scores to come."""
        self._plateaus, self._progress = plateaus, progress
        for name, plateau in plateaus.items():
            plateau.restore(self._saved_plateaus.get(name, {}))

    @property
    def reason(self) -> str:
        if self._history.reached_target(self._rule):
            return f"{self._rule.metric} reached the target of {self._rule.target:g}"
        return f"early stopping after {self._rule.patience} validations without a new best"

    def add(self, step: int, scores: Row, at_end: bool = False) -> int | None:
        """Returns the step's place among all: 0 for the best, and None for a NaN.

        `at_end`: train.length is over.
        """
        metric = self._rule.metric
        if metric not in scores:
            raise UsageError(f"validate.metric: no such metric; {suggestion(metric, scores)}")
        regular = self._ends_an_interval(step)
        self._history.add(metric, step, scores[metric], extra=at_end and not regular)
        if regular:
            for plateau in self._plateaus.values():
                plateau.add(step, scores[metric] * (1 if self._rule.mode == "min" else -1))
        self.triggered = self._history.ends_the_run(self._rule)
        return self._history.place(self._rule)

    def state(self) -> dict[str, Any]:
        plateaus = {name: plateau.state() for name, plateau in self._plateaus.items()}
        return self._history.state() | ({"plateaus": plateaus} if plateaus else {})

    def _ends_an_interval(self, step: int) -> bool:
        """A run that was longer from the start would not have had the other validations."""
        every, progress = self._rule.every, self._progress
        if every is None or progress is None or every.unit == "seconds":
            return True
        done = progress.epochs_at if every.unit == "epochs" else int
        return step > 0 and done(step) // every.amount > done(step - 1) // every.amount
