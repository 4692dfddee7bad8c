"""Which splits are scored when, and with which weights."""

from collections.abc import Mapping

from ringleader.configs.schema import Config
from ringleader.trainer.attempt import Attempt
from ringleader.trainer.comm.world import World
from ringleader.trainer.scoring import Scorer
from ringleader.trainer.step.update import MovingAverage


class Scoring:
    def __init__(
        self,
        config: Config,
        world: World,
        attempt: Attempt,
        scorers: Mapping[str, Scorer],
        average: MovingAverage,
    ) -> None:
        self._config = config
        self._world = world
        self._attempt = attempt
        self._scorers = scorers
        self._average = average
        if "validation" in scorers:
            attempt.schedule("validate", config.validation.every, at_end=True)
        else:
            attempt.due.discard("validate")

    def validate(self) -> None:
        self._attempt.track("validation", self._score("validation"))
        self._attempt.did("validate")

    def test(self) -> None:
        if "test" in self._scorers:
            best = self._config.test.weights == "best"
            chosen = {"weights_step": self._attempt.use_best()} if best else {}
            self._attempt.record("test", self._score("test") | chosen)

    def _score(self, split: str) -> dict[str, float]:
        with self._attempt.scoring(), self._average.in_place():
            return self._scorers[split].score(self._world, self._attempt.agree_to_stop)
