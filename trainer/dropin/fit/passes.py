"""The epochs of one `fit` or `evaluate`, which begin and end together on all ranks."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ringleader.trainer.compat.keras_fit import plain_executions, replace_executions
from ringleader.trainer.dropin.fit.logs import Logs, conclude
from ringleader.trainer.dropin.fit.steps import Execution, Step
from ringleader.trainer.dropin.lockstep import Lockstep, Turn
from ringleader.trainer.dropin.session import Session


class Passes:
    """Takes over Keras's epoch iterator, which by itself goes by this rank's number of batches."""

    def __init__(
        self, session: Session, model: keras.Model, source: Any, step: Callable[[], Step]
    ) -> None:
        """`step` gives the model's present one, which a callback may replace by compiling."""
        self.step = step
        self.between: Callable[[], None] = lambda: None  # called before each execution
        self.vote: Callable[[], Sequence[float]] = tuple  # and before each step
        self.last: Execution | None = None
        self.logs: Logs = {}  # of the last whole pass
        self.steps = self.examples = 0  # in this pass, before `last`
        self._session = session
        self._model = model
        self._source = source
        self._lockstep: Lockstep
        self._is_open = False
        self._turns: Iterator[Turn] = iter(())
        self._reading = True
        replace_executions(source, self._executions)

    @property
    def is_stream(self) -> bool:
        """Whether each pass goes on in the data where the one before it ended."""
        return bool(self._source.steps_per_epoch)

    @property
    def expected_steps(self) -> int | None:
        steps: int | None = self._source.num_batches
        return steps

    @property
    def votes(self) -> np.ndarray:
        return self._lockstep.votes

    def peek(self) -> Turn | None:
        first = next(self._open(), None)
        self._turns = itertools.chain([first] if first else [], self._turns)
        return first

    def skip(self, examples: int) -> Iterator[None]:
        """Read past the first examples of the coming pass, yielding after each batch."""
        while self.examples < examples and (turn := next(self._open(), None)):
            self.steps, self.examples = self.steps + 1, self.examples + turn.total
            yield
        self.step().shapes.clear()  # the step has yet to be compiled for any of these

    def skip_whole(self) -> Iterator[None]:
        """Leave the data as a whole pass would, which for a shuffle takes only an iterator."""
        self._reading = self.is_stream
        for _ in self._open():
            yield
        self._reading, self._is_open = True, False

    def conclude(self) -> tuple[Logs, bool]:
        """The pass's logs, and whether another rank has cut it short."""
        lockstep, last = self._lockstep, self.last
        lockstep.quit()
        if last is not None:
            self.logs = conclude(self._session, self._model, last.own_logs, last.own_examples)
        self._is_open = False
        return dict(self.logs), lockstep.cut_short

    def _open(self) -> Iterator[Turn]:
        if not self._is_open:
            step, self._is_open = self.step(), True
            self._lockstep = Lockstep(
                self._session, self._batches(), step.purpose, step.shapes, lambda: self.vote()
            )
            self._turns, self.last, self.steps, self.examples = self._lockstep, None, 0, 0
        return self._turns

    def _executions(self) -> Iterator[tuple[int, int, Execution]]:
        turns, at_once = self._open(), self._source.steps_per_execution
        for first in turns:
            self.between()
            if self.last is not None:
                self.steps += self.last.steps
                self.examples += self.last.examples
            self.last = Execution(itertools.chain([first], itertools.islice(turns, at_once - 1)))
            yield self.steps, self.steps + at_once - 1, self.last

    def _batches(self) -> Iterator[Any]:
        """This rank's batches for one pass, drawn as Keras would draw them."""
        source = self._source
        with source.catch_stop_iteration():
            for _, _, iterator in plain_executions(source):
                if self._reading:
                    rest = itertools.islice(iterator, source.steps_per_execution - 1)
                    yield from map(_without_optionals, itertools.chain([next(iterator)], rest))
                elif source.num_batches is None:
                    source.data_adapter.on_epoch_end()
                    return


def _without_optionals(batch: Any) -> Any:
    """Keras passes a generator's None through tf.data as an empty Optional."""
    return keras.tree.map_structure(
        lambda leaf: None if isinstance(leaf, tf.experimental.Optional) else leaf, batch
    )
