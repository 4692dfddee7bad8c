"""The epochs of one `fit` or `evaluate`, which begin and end together on all ranks."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ringleader.trainer.compat.keras_fit import plain_executions, quick_reader, replace_executions
from ringleader.trainer.keras_adapter.fit.logs import Logs, epoch_logs
from ringleader.trainer.keras_adapter.fit.steps import Execution, Observer, StepFunction
from ringleader.trainer.keras_adapter.lockstep import GlobalBatch, Lockstep, Voter
from ringleader.trainer.keras_adapter.session import Session


class JointIterator:
    """Takes over Keras's epoch iterator, which by itself goes by this rank's number of batches."""

    def __init__(
        self, session: Session, model: keras.Model, source: Any, step: Callable[[], StepFunction]
    ) -> None:
        """`step` gives the model's present one, which a callback may replace by compiling."""
        self.step = step
        self.last: Execution | None = None
        self.upcoming: GlobalBatch | None = None  # between executions, the next one's first batch
        self.logs: Logs = {}  # of the last whole pass
        self.steps = self.examples = 0  # in this pass, before `last`
        self.unfinished = 0  # steps of an execution whose callbacks an earlier attempt has left
        self.undisturbed = False  # whether it trains, and no callback acts between two steps
        self._session = session
        self._model = model
        self._source = source
        self._voter: Voter | None = None
        self._observer: Observer | None = None
        self._between: Callable[[], None] = lambda: None
        self._lockstep: Lockstep | None = None  # of the pass that is under way
        self._coming: Iterator[GlobalBatch] = iter(())
        self._running: Iterator[tuple[int, int, Execution]] = iter(())
        self._drawn = 0  # this rank's batches, in this pass
        self._reading = True
        replace_executions(source, self._begin)

    @property
    def expected_steps(self) -> int | None:
        steps: int | None = self._source.num_batches
        return steps

    def attach(
        self, voter: Voter, between: Callable[[], None], observer: Observer | None = None
    ) -> None:
        """From now on there is a vote before each step, and `between` before each execution."""
        self._voter, self._between, self._observer = voter, between, observer

    def peek(self) -> GlobalBatch | None:
        first = next(self._open(), None)
        self._coming = itertools.chain([first] if first else [], self._coming)
        return first

    def skip(self, examples: int) -> Iterator[GlobalBatch]:
        """Read past the first examples of the coming pass."""
        while self.examples < examples and (batch := next(self._open(), None)):
            self.steps, self.examples = self.steps + 1, self.examples + batch.total
            yield batch
        self.step().shapes.clear()  # the step has yet to be compiled for any of these

    def skip_whole(self) -> Iterator[None]:
        """Leave the data as a whole pass would, which for a shuffle takes only an iterator."""
        self._reading = bool(self._source.steps_per_epoch)  # then each pass goes on from the last
        for _ in self._open():
            yield
        self._reading, self._lockstep = True, None

    def train_whole(self) -> None:
        """A pass without Keras's loop, and so without any callback."""
        for _, _, execution in self._begin():
            self._model.train_function(execution)
        self.conclude()

    def forecast(self) -> np.ndarray:
        """Reading past the last batch would run a PyDataset's `on_epoch_end` a step early."""
        assert self._lockstep is not None
        is_last = self._drawn >= (self.expected_steps or math.inf)
        return self._lockstep.forecast(not (is_last or self._model.stop_training))

    def hear(self, summed: np.ndarray) -> None:
        assert self._lockstep is not None
        self._lockstep.hear(summed)

    def conclude(self) -> tuple[Logs, bool]:
        """The pass's logs, and whether another rank has cut it short."""
        lockstep = self._lockstep
        assert lockstep is not None
        while lockstep.is_committed:  # a thread or a signal's handler has set stop_training
            self.step()(next(self._running)[-1])
        last, self._lockstep = self.last, None
        lockstep.quit()
        if last is not None:
            self.logs = epoch_logs(self._session, self._model, last.own_logs, last.own_examples)
        return dict(self.logs), lockstep.cut_short

    def _open(self) -> Iterator[GlobalBatch]:
        if self._lockstep is None:
            step, batches = self.step(), self._local_batches()
            self._lockstep = Lockstep(self._session, batches, step.training, step.shapes)
            self._coming, self.last, self.steps, self.examples = self._lockstep, None, 0, 0
        self._lockstep.voter = self._voter
        return self._coming

    def _begin(self) -> Iterator[tuple[int, int, Execution]]:
        self._running = self._executions()
        return self._running

    def _executions(self) -> Iterator[tuple[int, int, Execution]]:
        batches, at_once = self._open(), self._source.steps_per_execution
        forecaster = self if self.undisturbed else None
        if done := self.unfinished:
            self.unfinished = 0
            rest = itertools.islice(batches, max(at_once - done, 0))
            self.last = Execution(rest, self._observer, forecaster, earlier_steps=done)
            yield self.steps - done, self.steps - done + at_once - 1, self.last
        for first in batches:
            self.upcoming = first
            self._between()
            if self.last is not None:
                self.steps += self.last.steps
                self.examples += self.last.examples
            rest = itertools.islice(batches, at_once - 1)
            self.last = Execution(itertools.chain([first], rest), self._observer, forecaster)
            yield self.steps, self.steps + at_once - 1, self.last

    def _local_batches(self) -> Iterator[Any]:
        """This rank's batches for one pass, drawn as Keras would draw them."""
        source, self._drawn = self._source, 0
        with source.catch_stop_iteration():
            last, reader = None, iter(list[Any]())
            for _, _, iterator in plain_executions(source):
                if self._reading:
                    if iterator is not last:
                        last = iterator
                        reader = quick_reader(iterator) or map(_without_optionals, iterator)
                    rest = itertools.islice(reader, source.steps_per_execution - 1)
                    for batch in itertools.chain([next(reader)], rest):
                        self._drawn += 1
                        yield batch
                elif source.num_batches is None:
                    source.data_adapter.on_epoch_end()
                    return


def _without_optionals(batch: Any) -> Any:
    """Keras passes a generator's None through tf.data as an empty Optional."""
    return keras.tree.map_structure(
        lambda leaf: None if isinstance(leaf, tf.experimental.Optional) else leaf, batch
    )
