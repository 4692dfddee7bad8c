"""The time and cost to the target for each rank count, as scaling.json holds them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ringleader.launcher.commands.scale.sizes import Size
from ringleader.launcher.commands.scale.to_target import fit
from ringleader.launcher.commands.scale.to_target.fit import Array
from ringleader.launcher.commands.scale.to_target.notes import notes
from ringleader.launcher.commands.scale.to_target.trainings import FOLDER, Reach, Trainings

Part = dict[str, Any]

MISFIT = 0.25  # a fit that misses a trained batch size by more is not used
_IN_SIGHT = 10  # a B_crit further than this factor from the batch sizes is not told by them


def time_to_target(trainings: Trainings, sizes: Sequence[Size], found: Part) -> Part:
    """`found` are the results of the timed jobs."""
    design = trainings.design
    runs: dict[int, list[Part]] = {size: [] for size in design.batch_sizes}
    for run in trainings.runs:
        where = {"seed": run.seed, "folder": f"{FOLDER}/{run.job.folder.path.name}"}
        runs[run.batch_size].append(where | run.outcome()._asdict())
    projected = found["projection"]["points"] if found["projection"] else []
    return {
        **design.model_dump(include={"metric", "value", "mode", "seeds"}),
        "training_ranks": trainings.smallest.ranks,
        "length": str(trainings.study.loaded.config.train.length),
        "notes": notes(trainings),
        **estimate(runs, sizes, projected),
    }


def estimate(runs: dict[int, list[Part]], sizes: Sequence[Size], projected: list[Part]) -> Part:
    """`runs` has each seed's `state` and `steps`, by batch size in rising order."""
    steps = _Steps(runs)
    points = []
    for size in sizes:
        seconds = np.log(size.first.batch_size / np.array(size.throughputs))[:, None]
        draws = fit.mean_and_draws(seconds, stream=size.ranks)[:, 0]
        point = steps.point(size.ranks, size.first.batch_size, draws - draws[0], size.step)
        points.append(point | {"projected": False, "oversubscribed": size.crowded})
    for own in projected:  # with the spread of the largest count, and nothing for the model's error
        step = own["batch_size"] / own["examples_per_second"]
        point = steps.point(own["ranks"], own["batch_size"], draws - draws[0], step)
        points.append(point | {"projected": True, "oversubscribed": False})
    return steps.results() | {"points": points} | _choices(points)


class _Steps:
    """Steps to the target at any batch size, from those at which every seed has reached it.

    Taking the seeds that did reach it at the others would count only the lucky ones.
    """

    def __init__(self, runs: dict[int, list[Part]]) -> None:
        self._runs = runs
        states = {size: {run["state"] for run in own} for size, own in runs.items()}
        self._good = [size for size in runs if states[size] == {Reach.REACHED}]
        self._failed = [size for size in runs if states[size] & {Reach.MISSED, Reach.DIVERGED}]
        self._sizes = np.array(self._good, float)
        self._curve, self._source = None, None
        self._has_spread = len(next(iter(runs.values()))) > 1
        if not self._good:
            return
        by_seed = np.log([[run["steps"] for run in runs[size]] for size in self._good]).T
        self._logs, self._source = fit.mean_and_draws(by_seed, stream=0), "measured"
        if len(self._good) > 1:
            self._curve = curve = fit.fit(self._sizes, self._logs)
            fitted = np.array([curve.log_steps(size)[0] for size in self._good])
            if np.abs(np.expm1(fitted - self._logs[0])).max() <= MISFIT:
                self._source = "fit"

    def results(self) -> Part:
        batches = [self._batch(size) for size in self._runs]
        return {"batches": batches, "fit": self._fit(), "steps_from": self._source}

    def point(self, ranks: int, batch_size: int, spread: Array, seconds: float) -> Part:
        """`spread` holds the draws of a step's `seconds`, as logarithms of their ratio to it."""
        steps = self._at(batch_size)
        hours = None if steps is None else steps + spread + math.log(seconds / 3600)
        return {
            "ranks": ranks,
            "batch_size": batch_size,
            "steps": None if steps is None else math.exp(steps[0]),
            "extrapolated": steps is not None and not self._is_spanned(batch_size),
            **self._with_interval("hours", hours),
            **self._with_interval("gpu_hours", None if hours is None else hours + math.log(ranks)),
        }

    def _is_spanned(self, batch_size: int) -> bool:
        return self._good[0] <= batch_size <= self._good[-1]

    def _at(self, batch_size: int) -> Array | None:
        """None at or next to a batch size that has failed."""
        known = sorted(self._good + self._failed)
        below = [size for size in known if size <= batch_size][-1:]
        above = [size for size in known if size >= batch_size][:1]
        if not self._good or not set(self._failed).isdisjoint(below + above):
            return None
        if self._curve and self._source == "fit":
            return self._curve.log_steps(batch_size)
        if not self._is_spanned(batch_size):
            return None
        places = np.log(batch_size), np.log(self._sizes)
        weights = [np.interp(*places, one) for one in np.eye(len(self._good))]
        return np.asarray(self._logs @ weights)

    def _batch(self, size: int) -> Part:
        place = self._good.index(size) if size in self._good else None
        error = None
        if place is not None and len(self._good) > 2:
            error = fit.left_out_error(self._sizes, self._logs[0], place)
        return {
            "batch_size": size,
            **self._with_interval("steps", None if place is None else self._logs[:, place]),
            "fitted_steps": self._curve and math.exp(self._curve.log_steps(size)[0]),
            "left_out_error": error,
            "runs": self._runs[size],
        }

    def _fit(self) -> Part | None:
        """A critical batch size, or an end of its interval, that the data do not bound is None."""
        if self._curve is None:
            return None
        low, high = self._good[0] / _IN_SIGHT, self._good[-1] * _IN_SIGHT
        critical = self._with_interval("critical_batch_size", self._curve.log_critical_batch)
        above = critical["critical_batch_size"] > high
        return {
            "fewest_steps": None if above else math.exp(self._curve.log_fewest_steps[0]),
            **{name: x if x and low <= x <= high else None for name, x in critical.items()},
        }

    def _with_interval(self, name: str, logs: Array | None) -> Part:
        low, high = fit.interval(logs) if logs is not None and self._has_spread else (None, None)
        value = None if logs is None else math.exp(logs[0])
        return {name: value, f"min_{name}": low, f"max_{name}": high}


def candidates(points: Sequence[Part]) -> list[Part]:
    """The counts that may be recommended: measured ones, within the batch sizes that trained."""
    doubts = ("projected", "oversubscribed", "extrapolated")
    return [point for point in points if point["hours"] and not any(point[x] for x in doubts)]


def _choices(points: Sequence[Part]) -> Part:
    """The knee has the least product of time and cost. With perfect scaling it lies at B_crit."""
    scores = [(x["hours"], x["gpu_hours"], x["ranks"]) for x in candidates(points)]
    if not scores:
        return dict.fromkeys(("quickest", "cheapest", "knee"))
    return {
        "quickest": min(scores)[2],
        "cheapest": min(scores, key=lambda x: x[1])[2],
        "knee": min(scores, key=lambda x: x[0] * x[1])[2],
    }
