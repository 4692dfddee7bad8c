"""The runs that train to a study's target, and what has become of each.

Each is the run that `train.batch_size=B seed=S` would start: the schedule, its rule for scaling the
rate and the length stay as the config gives them, in steps or in epochs. So the steps that it takes
are those that the large job would take.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from ringleader.cluster.run import resume_rules
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.ownership import table_of
from ringleader.cluster.run.scores import meets_target
from ringleader.cluster.run.tables import Row, read_rows
from ringleader.configs.loader import load
from ringleader.configs.schema import Validate
from ringleader.configs.units import Duration
from ringleader.launcher.api import control
from ringleader.launcher.commands.scale.plan import Mode, Study, Trial
from ringleader.launcher.commands.scale.to_target.design import Design
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.target import Target, as_overrides

FOLDER = "trainings"
_VALIDATIONS = 100  # over train.length, at the config's own batch size
_PLACEMENT = ("nodes", "ranks_per_node", "gpus_per_node", "cpus_per_rank")


class Reach(StrEnum):
    REACHED = auto()
    AT_ONCE = auto()  # at the first validation, so nobody knows when
    MISSED = auto()
    DIVERGED = auto()
    UNFINISHED = auto()


class Crossing(NamedTuple):
    state: Reach
    steps: float | None = None
    resolution: float | None = None  # the steps between the two validations around it


def crossing(rows: Sequence[Row], rule: Validate) -> Crossing | None:
    """Where the line through the validation scores first meets the target."""
    before: tuple[float, float] | None = None
    for row in rows:
        step, score = row["step"], row.get(rule.metric, math.nan)
        if not math.isfinite(score):
            continue
        if rule.target is not None and meets_target(rule, score):
            if before is None:
                return Crossing(Reach.AT_ONCE)
            share = (rule.target - before[1]) / (score - before[1])
            return Crossing(Reach.REACHED, before[0] + share * (step - before[0]), step - before[0])
        before = step, score
    return None


@dataclass(frozen=True)
class TargetRun:
    batch_size: int
    seed: int
    job: Job
    split: str

    @property
    def label(self) -> str:
        return f"batch size {self.batch_size}, seed {self.seed}"

    def is_over(self) -> bool:
        return self.outcome().state != Reach.UNFINISHED

    def outcome(self) -> Crossing:
        folder, config = self.job.folder, self.job.loaded.config
        if not folder.is_run():
            return Crossing(Reach.UNFINISHED)
        rows = read_rows(folder.table(table_of(self.split)))
        if crossed := crossing(rows, config.validation):
            return crossed
        if resume_rules.is_complete(folder, config):
            return Crossing(Reach.MISSED)
        failure = control.status(folder, sparing=True)["failure"]
        diverged = failure and failure["kind"] == "non_finite"
        return Crossing(Reach.DIVERGED if diverged else Reach.UNFINISHED)


@dataclass(frozen=True)
class Trainings:
    study: Study
    design: Design
    smallest: Trial  # the trainings run where it does, on as many ranks

    @property
    def target(self) -> Target:
        return replace(self.smallest.target, exclusive=False)

    @cached_property
    def runs(self) -> list[TargetRun]:
        """Seed by seed, so that a study that is cut short has seen every batch size."""
        first = self.study.loaded.config.seed
        seeds = [(first + number) % 2**32 for number in range(self.design.seeds)]
        return [self._training(size, seed) for seed in seeds for size in self.design.batch_sizes]

    def unfinished(self) -> list[TargetRun]:
        return [run for run in self.runs if not run.is_over()]

    @property
    def micro_batch(self) -> int | None:
        """What a rank of the large job computes at once, for its memory and its batch norm."""
        train = self.study.loaded.config.train
        if train.sync_batch_norm or self.study.mode == Mode.STRONG:
            return train.max_micro_batch
        own = self.study.batch_size(1)
        return math.ceil(own / math.ceil(own / (train.max_micro_batch or own)))

    def validation_interval(self, batch_size: int) -> Duration | None:
        """As many examples at every batch size, since more looks at a noisy score end sooner."""
        config = self.study.loaded.config
        own, length = config.validation.every, config.train.length
        if config.train.follows_validation:  # which makes the interval a part of the schedule
            return own
        amount = length.amount / _VALIDATIONS
        if own and own.unit == length.unit:
            amount = min(amount, own.amount)
        if length.unit == "steps":
            amount = Fraction(max(round(amount * config.train.batch_size / batch_size), 1))
        return Duration(amount, length.unit)

    def _training(self, batch_size: int, seed: int) -> TargetRun:
        design, study = self.design, self.study
        settings: dict[str, object] = {
            "name": f"{study.loaded.config.name}-to-target",
            "description": f"Batch size {batch_size} and seed {seed} of a scaling study",
            "seed": seed,
            "train.batch_size": batch_size,
            "train.max_micro_batch": self.micro_batch,
            "validate.metric": design.metric,
            "validate.mode": design.mode,
            "validate.target": design.value,
            "validate.every": str(self.validation_interval(batch_size)),
            "validate.patience": None,  # it counts validations, and there are more of them here
            "test.splits": [],
            "test.weights": "last",
            "checkpoint.keep_best": 0,  # or nearly every validation would save
        }
        if self.target.queued:
            placed = self.smallest.job.resources
            settings |= {f"resources.{key}": getattr(placed, key) for key in _PLACEMENT}
        source = (*study.source, *as_overrides(settings))
        folder = RunFolder(study.folder / FOLDER / f"batch-{batch_size:06}-seed-{seed}")
        job = Job(load(source[0], source[1:]), source, folder)
        job.loaded.check_ranks(self.smallest.ranks)
        return TargetRun(batch_size, seed, job, design.split)
