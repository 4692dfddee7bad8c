"""The training loop. Every rank runs it, in step with the others."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringleader.cluster.protocol import Exit
from ringleader.trainer.checkpoint.completed import LastCompleted
from ringleader.trainer.control.periodic import PeriodicAction
from ringleader.trainer.control.stopping import Interrupted
from ringleader.trainer.controller import Controller
from ringleader.trainer.step.report import Report

Work = Callable[[Controller], None]


@dataclass(frozen=True)
class Training:
    controller: Controller
    batches: Iterator[Any]
    step: Callable[[Any, int, np.ndarray], Callable[[], Report]]  # its result waits for the report
    actions: Mapping[PeriodicAction, Work]  # in the order in which they are done
    last_completed: LastCompleted  # for a rescue
    profile: Work = lambda _: None
    final_test: Work = lambda _: None


def train(training: Training) -> Exit:
    run = training.controller
    while True:
        _do_what_is_due(training)  # first, since the last attempt may have left some undone
        training.profile(run)
        if run.finished or run.stop.is_last(run.progress.step):
            break
        if run.checkpoints.due:
            run.save()

        asked = time.monotonic()
        batch = next(training.batches)
        waited = time.monotonic() - asked
        report = training.step(batch, run.progress.step, run.ballot())
        run.advance(1, run.claim.config.train.batch_size, waited, report)

    run.read_reports()
    _do_what_is_due(training)  # early stopping has only now made this step the last
    if run.checkpoints.due or not run.checkpoints.has_this_step:
        run.save()
    if run.finished and not run.schedule.due(finished=True):
        with suppress(Interrupted):
            training.final_test(run)
            return run.end(complete=True)
    return run.end(complete=False)


def _do_what_is_due(training: Training) -> None:
    run = training.controller
    for action, work in training.actions.items():
        if run.is_due(action) and not (action.yields_to_stop and run.stop.agreed):
            run.read_reports()  # whose clock may make this step the last
            with suppress(Interrupted):
                work(run)
                run.did(action)
