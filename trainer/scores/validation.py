"""Which splits are scored when, on how many examples, and with which weights."""

from collections.abc import Callable
from dataclasses import dataclass

from ringleader.cluster.run.ownership import table_of
from ringleader.configs.errors import suggestion
from ringleader.configs.loader import Loaded
from ringleader.configs.schema import Config
from ringleader.trainer.attempt import Attempt
from ringleader.trainer.comm.world import World
from ringleader.trainer.data.feed import Feed
from ringleader.trainer.scores.scoring import Scorer
from ringleader.trainer.step.forward import Draws
from ringleader.trainer.step.update import MovingAverage
from ringleader.trainer.task import Task


@dataclass(frozen=True)
class Splits:
    validation: dict[str, Scorer]  # the first decides the best checkpoint
    test: dict[str, Scorer]


def make_splits(
    loaded: Loaded, task: Task, feed: Callable[[str, bool], Feed | None], ranks: int, draws: Draws
) -> Splits:
    """`feed(split, required)` reads a split. Only the two default splits may be absent."""
    config, rule = loaded.config, loaded.config.validation

    def scorers(named: list[str] | None, default: str, limit: int | None) -> dict[str, Scorer]:
        feeds = {name: feed(name, named is not None) for name in [default] if named is None}
        feeds |= {name: feed(name, True) for name in named or ()}
        return {
            name: Scorer(task, found, config, ranks, draws, limit)
            for name, found in feeds.items()
            if found is not None
        }

    splits = Splits(
        scorers(rule.splits if rule.every else [], "validation", rule.examples),
        scorers(config.test.splits, "test", config.test.examples),
    )
    if tracked := next(iter(splits.validation.values()), None):
        means, whole = tracked.measured.metrics, tracked.measured.whole
        if rule.metric not in means and not rule.metric.startswith(tuple(whole)):
            hint = suggestion(rule.metric, [*means, *whole])
            raise loaded.document.error(("validate", "metric"), f"no such metric; {hint}")
    elif rule.patience:
        raise loaded.document.error(("validate", "patience"), "nothing is validated")
    return splits


class Scoring:
    def __init__(
        self, config: Config, world: World, attempt: Attempt, splits: Splits, average: MovingAverage
    ) -> None:
        self._config = config
        self._world = world
        self._attempt = attempt
        self._splits = splits
        self._average = average
        if splits.validation:
            attempt.schedule("validate", config.validation.every, at_end=True, after_loading=True)
        if splits.test and config.test.every:
            attempt.schedule("test", config.test.every)

    def validate(self) -> None:
        # All are scored before any is recorded, so that an interrupted round counts for nothing.
        tracked, *others = self._score(self._splits.validation).items()
        self._attempt.track(*tracked)
        for table, scores in others:
            self._attempt.record(table, scores)
        self._attempt.did("validate")

    def test(self, final: bool = False) -> None:
        if final or not self._attempt.done:  # the last step's row is the final test's
            best = final and self._splits.test and self._config.test.weights == "best"
            chosen = {"weights_step": self._attempt.use_best()} if best else {}
            for table, scores in self._score(self._splits.test).items():
                self._attempt.record(table, scores | chosen)
        self._attempt.did("test")

    def _score(self, scorers: dict[str, Scorer]) -> dict[str, dict[str, float]]:
        with self._attempt.aside("scoring"), self._average.in_place():
            return {
                table_of(name): scorer.score(self._world, self._attempt.agree_to_stop)
                for name, scorer in scorers.items()
            }
