"""The periodic actions of a task's training."""

from functools import partial

from ringleader.configs.schema import Config
from ringleader.trainer.actions.evaluator import Evaluator
from ringleader.trainer.actions.summaries import Summaries
from ringleader.trainer.control.periodic import PeriodicAction
from ringleader.trainer.controller import Controller
from ringleader.trainer.evaluation.splits import Splits
from ringleader.trainer.loop import Work


def periodic_actions(
    config: Config, splits: Splits, summaries: Summaries, evaluator: Evaluator
) -> dict[PeriodicAction, Work]:
    """All that the loop does between steps, in this order. A new action is one more entry."""
    log, write = config.log, summaries.write
    actions: dict[PeriodicAction, Work] = {
        PeriodicAction("log", log.every, at_end=True): _log,
        PeriodicAction("introduce", after_first_step=True): partial(write, summaries.introduction),
    }
    if every := log.histograms:
        actions[PeriodicAction("histograms", every)] = partial(write, summaries.histograms)
    if (every := log.pictures) and summaries.has_pictures:
        actions[PeriodicAction("pictures", every, at_end=True)] = partial(write, summaries.pictures)
    if (every := config.validation.every) and splits.validation:
        when = PeriodicAction(
            "validate", every, at_end=True, after_warm_start=True, yields_to_stop=True
        )
        actions[when] = evaluator.validate
    if (every := config.test.every) and splits.test:
        actions[PeriodicAction("test", every, yields_to_stop=True)] = evaluator.test
    return actions


def _log(run: Controller) -> None:
    run.log()
    run.find_stragglers()
