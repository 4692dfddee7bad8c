"""Which splits training scores, and on how many of their examples."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ringleader.configs.errors import suggestion
from ringleader.configs.loader import Loaded
from ringleader.configs.schema import Validate
from ringleader.trainer.data.feed import Feed
from ringleader.trainer.evaluation.scoring import Scorer
from ringleader.trainer.step.seeds import RankSeeds
from ringleader.trainer.task import Task

_HIGHER_IS_BETTER = re.compile(
    r"(.*[\W_])?(acc|accuracy|auc|f1|precision|recall|m?iou|psnr|ssim|bleu)([\W_]?\d+)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Splits:
    validation: dict[str, Scorer]  # the first decides the best checkpoint
    test: dict[str, Scorer]


def make_splits(
    loaded: Loaded,
    task: Task,
    feed: Callable[[str, bool], Feed | None],
    ranks: int,
    seeds: RankSeeds,
) -> Splits:
    """`feed(split, required)` reads a split. Only the two default splits may be absent."""
    config, rule = loaded.config, loaded.config.validation

    def scorers(named: list[str] | None, default: str, limit: int | None) -> dict[str, Scorer]:
        feeds = {x: feed(x, named is not None) for x in ([default] if named is None else named)}
        return {
            name: Scorer(task, found, config, ranks, seeds, limit)
            for name, found in feeds.items()
            if found is not None
        }

    splits = Splits(
        scorers(rule.splits if rule.every else [], "validation", rule.examples),
        scorers(config.test.splits, "test", config.test.examples),
    )
    if tracked := next(iter(splits.validation.values()), None):
        means, whole = tracked.checked.names, tracked.checked.whole
        if rule.metric not in means and not rule.metric.startswith(tuple(whole)):
            hint = suggestion(rule.metric, [*means, *whole])
            raise loaded.document.error(("validate", "metric"), f"no such metric; {hint}")
        if rule.target is not None and tracked.checked.depends_on_batch_size(rule.metric):
            raise loaded.document.error(
                ("validate", "target"),
                f"{rule.metric} depends on a WholeBatch, so one value means another thing at each "
                "batch size; set validate.metric to a per-example metric or a WholeSet",
            )
    elif rule.patience:
        raise loaded.document.error(
            ("validate", "patience"), "early stopping needs validation, but nothing is validated"
        )
    elif rule.target is not None:
        problem = "nothing is validated; give the task a validation split, or set validate.splits"
        raise loaded.document.error(("validate", "target"), problem)
    return splits


def mode_warnings(rule: Validate) -> list[str]:
    """Keras infers the mode from a metric's name. Ours is `min` whatever the name."""
    if rule.every and rule.mode == "min" and _HIGHER_IS_BETTER.fullmatch(rule.metric):
        return [
            f"validate.mode is min, so the lowest {rule.metric} counts as the best, for early "
            "stopping and the best checkpoint; if higher is better, set validate.mode=max"
        ]
    return []
