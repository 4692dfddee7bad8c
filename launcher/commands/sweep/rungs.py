"""Successive halving's arithmetic: where the points are compared, and how each stands there.

A standing depends on the point's validation scores up to the rung alone. So a search needs no state
of its own, and a point that has been trained further gains nothing by that.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from ringleader.cluster.run import resume_rules
from ringleader.cluster.run.ownership import table_of
from ringleader.cluster.run.saved_config import last_accepted
from ringleader.cluster.run.scores import rank_key
from ringleader.cluster.run.tables import Row, read_rows
from ringleader.configs.errors import UsageError
from ringleader.configs.schema import Config
from ringleader.configs.units import Duration, counted
from ringleader.launcher.api import control
from ringleader.launcher.commands.sweep.grid import Point
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.messages import tell
from ringleader.launcher.summary import short

FACTOR = 3


@dataclass(frozen=True)
class Rung:
    points: int
    until: Duration
    is_last: bool = False  # `until` is then train.length


def plan_rungs(points: Sequence[Point]) -> list[Rung]:
    """Each has a third of the points before it and is three times as long, until three are left."""
    config = _common_config(points)
    length, every = config.train.length, config.validation.every
    assert every is not None
    cuts = 1
    while len(points) > FACTOR ** (cuts + 1):
        cuts += 1
    # In different units, only the ranks know where the validations fall.
    unit = every.amount if every.unit == length.unit else Fraction(1)
    if every.unit != length.unit == "epochs":
        unit = Fraction(1, 100)
    ends = [Fraction(0)]
    for left in range(cuts, 0, -1):
        ends.append(max(ends[-1] + unit, length.amount / FACTOR**left // unit * unit))
    ends = [end for end in ends[1:] if end < length.amount]
    if not ends:
        problem = f"--halving compares the points at validations, and none comes before {length}"
        raise points[0].job.loaded.document.error(("validate", "every"), f"{problem}; lower it")
    return [
        Rung(math.ceil(len(points) / FACTOR**n), Duration(end, length.unit), n == len(ends))
        for n, end in enumerate([*ends, length.amount])
    ]


def _common_config(points: Sequence[Point]) -> Config:
    if len(points) < 2:
        raise UsageError("--halving needs at least two points; give a setting several values")
    if not all(point.job.trains for point in points):
        raise UsageError("--halving needs a task; it cannot pause a command of your own")
    if any(x.step for x in (point.job.loaded.config.init_from for point in points) if x):
        raise UsageError("--halving counts its rungs from step 0; leave out init_from.step")
    first, *others = (_what_is_compared(point.job.loaded.config) for point in points)
    for key, value in first.items():
        if any(other[key] != value for other in others):
            raise UsageError(f"--halving compares like with like, so give {key} only one value")
    loaded = points[0].job.loaded
    rule, length = loaded.config.validation, loaded.config.train.length
    if rule.every is None or rule.splits == []:
        at = ("validate", "splits" if rule.every else "every")
        raise loaded.document.error(at, "--halving ranks by validation scores; turn them on")
    for at, duration in {("train", "length"): length, ("validate", "every"): rule.every}.items():
        if duration.unit == "seconds":
            problem = "--halving compares points that have come equally far; use steps or epochs"
            raise loaded.document.error(at, problem)
    return loaded.config


def _what_is_compared(config: Config) -> dict[str, object]:
    names = ("every", "metric", "mode", "splits", "examples")
    rule = {f"validate.{name}": getattr(config.validation, name) for name in names}
    return {"train.length": config.train.length} | rule


def check_earlier_scores(points: Sequence[Point]) -> None:
    """These settings are no part of the hash, so a point's folder may hold others' scores."""
    moved = 0
    for job in (point.job for point in points):
        if job.fresh or not _scores(job) or not (was := last_accepted(job.folder)):
            continue
        moved += was.paths != job.loaded.config.paths
        for name in ("every", "splits", "examples"):
            if getattr(was.validation, name) != getattr(job.loaded.config.validation, name):
                raise UsageError(
                    f"{short(job.folder.path)} was scored with another validate.{name}, and "
                    "--halving compares like with like; undo that, choose another --run-dir, or "
                    "pass --fresh to set the old runs aside"
                )
    if moved:
        tell(
            f"warning: {counted(moved, 'point')} had other paths before, and those scores count; "
            "unless the data has only moved, start over with --fresh"
        )


def _scores(job: Job) -> list[Row]:
    """Without that of the weights which `init_from` gave, in which all points would tie."""
    splits = job.loaded.config.validation.splits
    rows = read_rows(job.folder.table(table_of(splits[0] if splits else "validation")))
    return [row for row in rows if row["step"]]


@dataclass(frozen=True)
class Standing:
    point: Point
    rung: Rung
    reached: bool
    score: float | None = None  # the best up to the rung; None for a point that is out or not there

    @property
    def order(self) -> float:
        if self.score is None:
            return math.inf
        return self.score if self.point.job.loaded.config.validation.mode == "min" else -self.score


def standing(point: Point, rung: Rung) -> Standing:
    """A point that early stopping has finished has reached every rung."""
    folder, config = point.job.folder, point.job.loaded.config
    if point.job.fresh or not folder.is_run():
        return Standing(point, rung, False)
    rule, until, rows = config.validation, rung.until, _scores(point.job)
    column, end = "step" if until.unit == "steps" else "epoch", round(float(until.amount), 6)
    place = next((n for n, row in enumerate(rows) if row.get(column, 0) >= end), None)
    if (place is None or rung.is_last) and not resume_rules.is_complete(folder, config):
        # It would only fail at the same step again.
        failure = control.status(folder, sparing=True)["failure"]
        return Standing(point, rung, bool(failure) and failure["kind"] == "non_finite")
    rows = rows if place is None else rows[: place + 1]
    if not (rows and math.isfinite(rows[-1].get(rule.metric, math.nan))):
        return Standing(point, rung, True)
    best = min(rows, key=lambda row: rank_key(rule, int(row["step"]), row) or (math.inf, 0))
    return Standing(point, rung, True, best[rule.metric])


def ranked(points: Sequence[Point], rung: Rung) -> list[Standing]:
    """The best first. The earlier point wins a tie."""
    return sorted((standing(point, rung) for point in points), key=lambda one: one.order)
