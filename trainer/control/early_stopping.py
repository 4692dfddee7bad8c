"""The validation scores so far: how each ranks, and whether patience has run out."""

from collections.abc import Iterable

from ringleader.cluster.run.resume_rules import out_of_patience, ranked
from ringleader.cluster.run.tables import Row
from ringleader.configs.errors import UsageError, suggestion
from ringleader.configs.schema import Validate


class EarlyStopping:
    def __init__(self, rule: Validate, history: Iterable[tuple[int, Row]] = ()) -> None:
        self._rule = rule
        self.history = list(history)
        self.triggered = out_of_patience(rule, self.history)

    @property
    def reason(self) -> str:
        return f"early stopping after {self._rule.patience} validations without a new best"

    def add(self, step: int, scores: Row) -> int | None:
        """Returns the step's place among all: 0 for the best, and None for a NaN."""
        metric = self._rule.metric
        if metric not in scores:
            raise UsageError(f"validate.metric: no such metric; {suggestion(metric, scores)}")
        self.history = [pair for pair in self.history if pair[0] != step]
        self.history.append((step, {metric: scores[metric]}))
        self.triggered = out_of_patience(self._rule, self.history)
        steps = [each for each, _ in ranked(self._rule, self.history)]
        return steps.index(step) if step in steps else None
