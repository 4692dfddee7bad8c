"""Ranking validation scores, and as much of their history as ranking and patience need."""

import math
from bisect import bisect_left, insort
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ringleader.cluster.run.json_record import restored_number
from ringleader.configs.schema import Validate

# The places that are remembered however low keep_best is, since a resume may raise it.
_PLACES = 32
_SIGNS = {"min": 1, "max": -1}


def rank_key(rule: Validate, step: int, scores: Mapping[str, float]) -> tuple[float, int] | None:
    """The lowest is the best. The earlier wins a tie, and a NaN never counts."""
    value = scores.get(rule.metric, math.nan)
    return None if math.isnan(value) else (_SIGNS[rule.mode] * value, step)


def meets_target(rule: Validate, value: float) -> bool:
    """A NaN never does."""
    return rule.target is not None and _SIGNS[rule.mode] * (value - rule.target) <= 0


class _Score(NamedTuple):
    value: float
    step: int
    number: int  # among its metric's validations that are not extra, from 1
    extra: bool = False  # made only because the run ended there, so patience leaves it out

    def signed(self, mode: str) -> "_Score":
        """In the form whose lowest is the best."""
        return self._replace(value=_SIGNS[mode] * self.value)


@dataclass
class _MetricScores:
    """One metric's scores. The last stands apart, since its step may be scored again."""

    last: _Score
    leaders: dict[str, list[_Score]] = field(default_factory=lambda: {"min": [], "max": []})


class ScoreHistory:
    """It does not grow with the run. A resume may change the metric, the mode and the patience."""

    def __init__(self, saved: Mapping[str, Any], keep_best: int = 0) -> None:
        """`saved` is a manifest's values."""
        self._places = max(keep_best, _PLACES)
        self._series = {
            metric: _MetricScores(
                _read(x["last"]), {mode: list(map(_read, x[mode])) for mode in _SIGNS}
            )
            for metric, x in saved.get("validations", {}).items()
        }
        for step, row in saved.get("scores", ()):  # release 0.1.0 kept them all
            for metric, value in row.items():
                self.add(metric, step, restored_number(value))

    def add(self, metric: str, step: int, value: float, extra: bool = False) -> None:
        series = self._series.setdefault(metric, _MetricScores(_Score(value, step, 0, True)))
        last = series.last
        if last.step != step and not math.isnan(last.value):
            for mode, leaders in series.leaders.items():
                insort(leaders, last.signed(mode))
                del leaders[self._places :]
        before = last.number - (last.step == step and not last.extra)
        series.last = _Score(value, step, before + (not extra), extra)

    def place(self, rule: Validate) -> int | None:
        """The last score's: 0 for the best, and None for a NaN. Exact up to `keep_best`."""
        series = self._series[rule.metric]
        if math.isnan(series.last.value):
            return None
        return bisect_left(series.leaders[rule.mode], series.last.signed(rule.mode))

    def ends_the_run(self, rule: Validate) -> bool:
        return self.reached_target(rule) or self.out_of_patience(rule)

    def reached_target(self, rule: Validate) -> bool:
        """Whether any score so far has."""
        if (series := self._series.get(rule.metric)) is None:
            return False
        best = [score.signed(rule.mode) for score in series.leaders[rule.mode][:1]]
        return any(meets_target(rule, score.value) for score in (*best, series.last))

    def out_of_patience(self, rule: Validate) -> bool:
        series = self._series.get(rule.metric)
        if series is None or rule.patience is None or series.last.extra:
            return False
        scores = [*series.leaders[rule.mode], series.last.signed(rule.mode)]
        best = min((x for x in scores if not (x.extra or math.isnan(x.value))), default=None)
        return series.last.number - (best.number if best else 0) >= rule.patience

    def state(self) -> dict[str, Any]:
        """For a manifest's values."""
        return {
            "validations": {
                metric: {"last": list(series.last)}
                | {mode: list(map(list, leaders)) for mode, leaders in series.leaders.items()}
                for metric, series in self._series.items()
            }
        }


def _read(saved: list[Any]) -> _Score:
    value, *rest = saved
    return _Score(restored_number(value), *rest)
