"""The validation scores so far: how each ranks, and whether patience has run out."""

from collections.abc import Mapping
from typing import Any

from ringleader.cluster.run.scores import ScoreHistory
from ringleader.cluster.run.tables import Row
from ringleader.configs.errors import UsageError, suggestion
from ringleader.configs.schema import Validate


class EarlyStopping:
    def __init__(self, rule: Validate, saved: Mapping[str, Any], keep_best: int = 0) -> None:
        """`saved` holds the `state` of an earlier attempt, if there was one."""
        self._rule = rule
        self._history = ScoreHistory(saved, keep_best)
        self.triggered = self._history.out_of_patience(rule)

    @property
    def reason(self) -> str:
        return f"early stopping after {self._rule.patience} validations without a new best"

    def add(self, step: int, scores: Row) -> int | None:
        """Returns the step's place among all: 0 for the best, and None for a NaN."""
        metric = self._rule.metric
        if metric not in scores:
            raise UsageError(f"validate.metric: no such metric; {suggestion(metric, scores)}")
        self._history.add(metric, step, scores[metric])
        self.triggered = self._history.out_of_patience(self._rule)
        return self._history.place(self._rule)

    def state(self) -> dict[str, Any]:
        return self._history.state()
