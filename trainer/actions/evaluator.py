"""Validation and the test, during training and at its end."""

from functools import partial

from ringleader.cluster.run.ownership import table_of
from ringleader.trainer.controller import Controller
from ringleader.trainer.evaluation.scoring import Scorer
from ringleader.trainer.evaluation.splits import Splits
from ringleader.trainer.step.update.stage import MovingAverage


class Evaluator:
    """Each method is a collective, and raises Interrupted if the ranks agree to stop."""

    def __init__(self, splits: Splits, average: MovingAverage) -> None:
        self._splits = splits
        self._average = average

    def validate(self, run: Controller) -> None:
        # All are scored before any is recorded, so that an interrupted round counts for nothing.
        tracked, *others = self._score(run, self._splits.validation).items()
        run.record_validation(*tracked)
        for table, scores in others:
            run.record(table, scores)

    def test(self, run: Controller) -> None:
        if not run.finished:  # the last step's row is the final test's
            for table, scores in self._score(run, self._splits.test).items():
                run.record(table, scores)

    def final_test(self, run: Controller) -> None:
        best = self._splits.test and run.claim.config.test.weights == "best"
        chosen = {"weights_step": run.load_best()} if best else {}
        for table, scores in self._score(run, self._splits.test).items():
            run.record(table, scores | chosen)

    def _score(self, run: Controller, scorers: dict[str, Scorer]) -> dict[str, dict[str, float]]:
        pass_over = partial(run.tolerance.pass_over, run.progress.step)
        with run.paused("scoring"), self._average.in_place():
            return {
                table_of(name): scorer.score(run.world, run.stop.hold, pass_over=pass_over)
                for name, scorer in scorers.items()
            }
