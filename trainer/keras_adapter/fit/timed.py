"""A script's first `fit` as a job of a scaling study: its steps are timed, and the job ends there.

Whatever a script writes would now describe a model of a few steps, and replace its real results.
So the job takes over before Keras has called any callback, and never returns to the script, not
even by an exception, which its `finally` blocks and exit handlers would see.
"""

import functools
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import keras
import numpy as np

from ringleader.cluster.guard.failures import RunFailure, as_failure
from ringleader.cluster.program.policy import NEEDS_CALLBACK
from ringleader.cluster.protocol import Exit
from ringleader.trainer.control.stopping import Ballot, StopVote
from ringleader.trainer.keras_adapter.fit.arguments import acts_between_steps
from ringleader.trainer.keras_adapter.fit.callback import MARK
from ringleader.trainer.keras_adapter.fit.epochs import JointIterator
from ringleader.trainer.keras_adapter.fit.guard import FitGuard
from ringleader.trainer.keras_adapter.fit.rescue.commit import Kept
from ringleader.trainer.keras_adapter.fit.steps import Execution
from ringleader.trainer.keras_adapter.fit.tally import Tally
from ringleader.trainer.keras_adapter.lockstep import GlobalBatch
from ringleader.trainer.keras_adapter.replication import optimizers_in
from ringleader.trainer.keras_adapter.session import Session
from ringleader.trainer.measuring.job import MeasuringJob

_KILLED_WITHIN_SECONDS = 60
_REPLAYED_BATCHES = 2  # Keras keeps a generator's first ones, and begins every epoch with them


class TimedFit:
    def __init__(
        self, session: Session, job: MeasuringJob, model: keras.Model, callbacks: Sequence[Any]
    ) -> None:
        self._session, self._world, self._job, self._model = session, session.world, job, model
        self._left_out = [type(each).__name__ for each in callbacks if acts_between_steps(each)]
        self._tally = Tally(job.warmup, job.steps)
        self._stop = StopVote(session.world)
        self._prolonged = self._compared = False

    def run(self, iterator: JointIterator) -> NoReturn:
        """As many epochs as it takes, however few the script asks for, and no validation."""
        with never_returning(self._session):
            FitGuard(self._world, ())
            if self._world.rank == 0:
                print("timing the steps of this fit; the rest of the script will not run")
            self._iterator, self._model.stop_training = iterator, False
            if (first := iterator.peek()) is None:
                raise RunFailure("config", "fit was given no training data")
            if self._session.loaded.config.checkpoint.rescue:  # which a run's step pays for too
                iterator.step().commit_steps()
            iterator.step().prepare(first.local)
            iterator.attach(self, self._between_executions, self)
            lengths: list[int] = []
            while not _has_run_out(lengths):
                self._model.reset_metrics()
                self._tally.resume(time.monotonic())
                iterator.train_whole()
                self._tally.end_epoch()
                lengths.append(self._tally.made - sum(lengths))
            raise RunFailure(
                "config",
                f"the input of fit ends for good after {sum(lengths[:-2])} steps; repeat it, or "
                "choose a lower --warmup and --steps",
            )

    def ballot(self) -> np.ndarray:
        return np.array(Ballot(*self._stop.ballot()))

    def count(self, ballots: np.ndarray) -> None:
        self._stop.count(ballots[:-1])

    def before_execution(self, execution: Execution) -> None:
        if self._tally.made and not self._compared:  # the replicas, after the first execution
            self._compared = True
            self._tally.resume(time.monotonic())

    def before_step(self, batch: GlobalBatch) -> None:
        pass

    def after_step(self, execution: Execution, batch: GlobalBatch, kept: Kept | None) -> None:
        tally = self._tally
        tally.add(batch, time.monotonic())
        self._world.heartbeat.step = tally.made
        if tally.is_full and not self._prolonged:
            self._prolonged = True
            tally.wanted += self._job.more_steps(*tally.longest_span())
        if tally.is_full:
            self._record()
            _end(self._session, Exit.FINISHED)

    def _between_executions(self) -> None:
        if self._stop.agreed:
            _end(self._session, self._stop.how)

    def _record(self) -> None:
        tally, model, iterator = self._tally, self._model, self._iterator
        # This takes an epoch's last batch for a full one.
        shares = self._world.all_gather((iterator.expected_steps or 0) * (tally.own_batch or 0))
        one_exchange = len(optimizers_in({"model": model})) == 1
        messages = self._session.averager.message_bytes if one_exchange else []
        self._job.record(
            self._session.runtime,
            tally.timed(),
            batch_size=tally.batch_size,
            examples=tally.epoch_examples or (sum(shares) if all(shares) else None),
            parameters=sum(math.prod(weight.shape) for weight in model.trainable_weights),
            xla=iterator.step().xla,
            gradient_bytes=sum(messages) or None,
            messages=len(messages) or None,
            untimed_callbacks=self._left_out,
            new_shapes=tally.new_shapes,
        )


def _has_run_out(lengths: Sequence[int]) -> bool:
    """By the epochs' steps. With steps_per_epoch, Keras reads the data anew after a short one."""
    return len(lengths) > 2 and max(lengths[-2:]) < min(lengths[0], _REPLAYED_BATCHES + 1)


def refuse_plain_fits(session: Session) -> None:
    """The `fit` of a model that is not distributed would run to its end, callbacks and all."""
    fit: Callable[..., Any] = keras.Model.fit

    @functools.wraps(fit)
    def checked(model: keras.Model, *args: Any, **kwargs: Any) -> Any:
        if MARK not in vars(model):
            with never_returning(session):
                raise refusal("is of a model that has not been given to trainer.distribute")
        return fit(model, *args, **kwargs)

    keras.Model.fit = checked


def refuse_own_loop(session: Session) -> None:
    """Outside the timed `fit`, nothing would end it before it has written its results."""
    if not session.world.heartbeat.watched:
        with never_returning(session):
            raise RunFailure("config", f"the script trains outside fit; {NEEDS_CALLBACK}")


def refusal(fault: str) -> RunFailure:
    return RunFailure("config", f"the script's first fit {fault}; {NEEDS_CALLBACK}")


@contextmanager
def never_returning(session: Session) -> Iterator[None]:
    """An exception goes to the guard, which ends the process."""
    heartbeat = session.world.heartbeat
    try:
        yield
    except BaseException as error:
        sys.stdout.flush()
        heartbeat.report(as_failure(error, heartbeat, in_script=True))
    _await_kill()


def _end(session: Session, how: Exit) -> NoReturn:
    session.world.leave(how)
    sys.stdout.flush()
    session.world.heartbeat.watched = False
    _await_kill()


def _await_kill() -> NoReturn:
    """If this process exited, a shell script that has started it would go on."""
    time.sleep(_KILLED_WITHIN_SECONDS)
    os._exit(Exit.FAILED)
