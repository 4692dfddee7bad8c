"""A model's `train_step` or `test_step`, as one rank's part of a step on the joined batch.

XLA cannot compile a collective, so with it the step is cut into compiled stages, and the ranks
meet between them: the losses' divisors, if any differ by rank; the gradients; the update.
"""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import keras
import tensorflow as tf

from ringleader.trainer.keras_adapter.averaging import DeferredUpdate
from ringleader.trainer.keras_adapter.checks.graphs import sources
from ringleader.trainer.keras_adapter.fit.metrics import study_metrics
from ringleader.trainer.keras_adapter.reductions import Reductions, Total
from ringleader.trainer.keras_adapter.session import Session
from ringleader.trainer.keras_adapter.sparse import padded
from ringleader.trainer.step.xla import adds_up, is_tuned_by_each_rank
from ringleader.trainer.tracing import call_user, operation_types, stateful_draws

Method = Callable[[Any], Any]


class _Counted(BaseException):
    """Ends a trace at its last loss. Keras would take an Exception for a layer's fault."""


class JointStep:
    def __init__(self, session: Session, model: keras.Model, method: Method, xla: bool) -> None:
        self._session = session
        self._model = model
        self._method = _inlined(method)
        self._xla = xla
        self._first = traced(self._differentiate, xla=True)
        self._counting = traced(self._count, xla=True)
        self._last = traced(self._apply, xla=True)
        self._totals: list[tf.Variable] = []  # of the divisors, for the first stage to read
        self._updates: list[DeferredUpdate] = []

    def __call__(self, batch: Any) -> Any:
        """A collective, which returns this rank's logs."""
        session, averager = self._session, self._session.averager
        if not self._xla or not self._can_count_ahead(batch):
            return self._run(batch, averager.total)
        if self._totals:
            totals = tf.unstack(averager.total(self._counting(batch)))
            for variable, total in zip(self._totals, totals, strict=True):
                variable.assign(total)
        logs, own = self._first(batch)
        if not self._updates:
            return logs
        means = [
            list(map(padded, averager.exchange(gradients, update.variables)))
            for gradients, update in zip(own, self._updates, strict=True)
        ]
        averager.before_update([mean for each in means for mean in each])
        tuned_apart = is_tuned_by_each_rank(session.world.size, session.runtime.on_gpu)
        if tuned_apart and adds_up(self._last.get_concrete_function(means).graph):
            session.warn(
                f"{self._model.name}'s update runs without XLA, because its optimizer or its "
                "clipping sums over a weight, which XLA does in another order on each GPU"
            )
            self._apply(means)
        else:
            self._last(means)
        return logs

    def _run(self, batch: Any, total: Total) -> Any:
        with Reductions(self._session, self._model, batch, total).joined():
            logs = self._method(batch)
        study_metrics(self._session, self._model)
        return logs

    def _can_count_ahead(self, batch: Any) -> bool:
        self._first.get_concrete_function(batch)  # which finds the losses, and builds the model
        if not self._totals:
            return True
        counting = self._counting.get_concrete_function(batch).graph
        kinds = operation_types(counting)
        writes = any(kind.startswith(("Assign", "ResourceScatter")) for kind in kinds)
        needed = {operation.type for operation in sources(counting.outputs[0])}
        if writes or needed & stateful_draws(counting):
            self._session.warn(
                f"{self._model.name} runs without XLA, because its loss has a mask or weights that "
                "cannot be counted ahead: it draws with tf.random, or assigns to a tf.Variable"
            )
            return False
        return True

    def _count(self, batch: Any) -> tf.Tensor:
        """The step again, without effects. XLA drops all that the divisors do not need."""
        divisors: list[tf.Tensor] = []

        def note(divisor: tf.Tensor) -> tf.Tensor:
            divisors.append(divisor)
            if len(divisors) == len(self._totals):
                raise _Counted
            return divisor

        reductions = Reductions(self._session, self._model, batch, note)
        with suppress(_Counted), keras.StatelessScope(), reductions.joined():
            self._method(batch)
        return tf.stack(divisors)

    def _differentiate(self, batch: Any) -> tuple[Any, list[Any]]:
        known = iter(list(self._totals))

        def read(_: tf.Tensor) -> tf.Tensor:
            if (variable := next(known, None)) is None:
                with tf.init_scope():
                    variable = tf.Variable(0, dtype=tf.float64, trainable=False)
                self._totals.append(variable)
            return variable.read_value()

        with self._session.averager.deferring() as self._updates:
            logs = self._run(batch, read)
        return logs, [update.gradients for update in self._updates]

    def _apply(self, means: list[Any]) -> None:
        with self._session.averager.already_averaged():
            for update, gradients in zip(self._updates, means, strict=True):
                update.optimizer.apply(gradients, update.variables)


def traced(function: Callable[..., Any], xla: bool) -> Any:
    return tf.function(function, autograph=False, reduce_retracing=True, jit_compile=xla)


def _inlined(method: Any) -> Method:
    """Without a `@tf.function` of its own, which would put its losses and metrics out of reach."""
    if hasattr(method, "python_function") and method.input_signature is None:
        return functools.partial(call_user, method.python_function)
    plain: Method = method
    return plain
