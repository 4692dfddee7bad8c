"""What a study trains to, at which batch sizes and with how many seeds."""

import math
from pathlib import Path
from typing import Any, Literal, Self

from ringleader.cluster.run.json_record import FORMAT, Record
from ringleader.cluster.run.ownership import refuse_unless_ours
from ringleader.configs.errors import UsageError
from ringleader.configs.identity import difference
from ringleader.launcher.commands.scale.plan import Mode, Study

DEFAULT_SEEDS = 3
_MAX_BATCH_SIZES = 16


class Design(Record):
    """target.json. It is no term of the study: runs that exist serve any other target too."""

    format: int = FORMAT
    metric: str
    value: float
    mode: Literal["min", "max"]
    batch_sizes: list[int]
    seeds: int
    split: str
    examples: int | None  # of that split

    @classmethod
    def of(cls, study: Study, target: str, batch_sizes: str | None, seeds: int | None) -> Self:
        """From the options as typed."""
        loaded, rule = study.loaded, study.loaded.config.validation
        if study.of_script:
            raise UsageError(
                "--target needs a config with a task, since it sets the batch size, the seed and "
                "the validation interval, and a script sets those itself; leave --target out"
            )
        if loaded.config.train.length.unit == "seconds":
            problem = "--target trains on fewer ranks than it predicts for; use steps or epochs"
            raise loaded.document.error(("train", "length"), problem)
        metric, value = _parse_target(target)
        if metric != rule.metric and loaded.config.train.follows_validation:
            raise UsageError(f"the plateau schedule follows {rule.metric}, so --target must too")
        if metric not in (rule.metric, "loss"):
            raise UsageError(
                f"--target: the config validates by {rule.metric}, and does not say whether a "
                f"higher {metric} is better; add validate.metric={metric} and validate.mode=max "
                "or min"
            )
        if batch_sizes is not None and study.mode == Mode.STRONG:
            raise UsageError("--batch-sizes needs --mode weak; strong scaling has one batch size")
        return cls(
            metric=metric,
            value=value,
            mode=rule.mode if metric == rule.metric else "min",
            batch_sizes=_spanning(study) if batch_sizes is None else _parse_sizes(batch_sizes),
            seeds=seeds or DEFAULT_SEEDS,
            split=(rule.splits or ["validation"])[0],
            examples=rule.examples,
        )

    @classmethod
    def last_of(cls, study: Study) -> Self | None:
        refuse_unless_ours(_file(study), rb'\{\s*"format": ?\d+,\s*"metric"', "--out")
        return cls.read(_file(study))

    def record(self, study: Study) -> None:
        self.write(_file(study))

    def refuse_other_scoring(self, study: Study) -> None:
        earlier = self.last_of(study)
        if earlier and (changes := difference(earlier.scoring(), self.scoring())):
            raise UsageError(
                f"the trainings in {study.folder} were scored on other examples:\n"
                + "".join(f"  {line}\n" for line in changes)
                + "Undo that, choose another --out, or pass --fresh to set that study aside."
            )

    def scoring(self) -> dict[str, Any]:
        return {"validate.splits": self.split, "validate.examples": self.examples}


def _file(study: Study) -> Path:
    return study.folder / "target.json"


def _parse_target(text: str) -> tuple[str, float]:
    metric, _, number = (part.strip() for part in text.partition("="))
    try:
        value = float(number)
    except ValueError:
        value = math.nan
    if not metric or metric.endswith(("<", ">")) or not math.isfinite(value):
        raise UsageError(f"--target takes METRIC=VALUE, such as accuracy=0.9, and not {text!r}")
    return metric, value


def _parse_sizes(text: str) -> list[int]:
    words = [word.strip() for word in text.split(",")]
    whole = all(word.isdecimal() and len(word) < 10 and int(word) for word in words)
    if not whole or len(words) > _MAX_BATCH_SIZES:
        raise UsageError(
            f"--batch-sizes takes up to {_MAX_BATCH_SIZES} global batch sizes, such as 128,512,2048"
        )
    return sorted(set(map(int, words)))


def _spanning(study: Study) -> list[int]:
    """Four or five doublings of the study's smallest batch, which reach its largest."""
    smallest = study.batch_size(study.sizes[0])
    if study.mode == Mode.STRONG:
        return [smallest]
    top = max(math.ceil(math.log2(study.sizes[-1] / study.sizes[0])), 3)
    return [smallest << power for power in (*range(0, top, math.ceil(top / 4)), top)]
