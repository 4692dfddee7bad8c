"""A model's `train_step` or `test_step`, as one rank's part of a step on the joined batch.

XLA cannot compile a collective, so with it the step is cut into compiled stages, and the ranks
meet between them: the losses' divisors, if any differ by rank; the gradients; the update.

With or without XLA, the update is put off to the end of the step where that changes nothing. The
logs are then known in time to share the gradients' message.
"""

import functools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from ringleader.trainer.keras_adapter.averaging import DeferredUpdate
from ringleader.trainer.keras_adapter.checks.graphs import sources
from ringleader.trainer.keras_adapter.fit.metrics import study_metrics
from ringleader.trainer.keras_adapter.fit.step.program import Program, traced
from ringleader.trainer.keras_adapter.fit.step.riders import Riders
from ringleader.trainer.keras_adapter.fit.step.update import Update, commute, feeds, may_wait
from ringleader.trainer.keras_adapter.reductions import Reductions, Total
from ringleader.trainer.keras_adapter.session import Session
from ringleader.trainer.step import graphs
from ringleader.trainer.tracing import TraceAgain, call_user, operation_types, stateful_draws

Method = Callable[[Any], Any]


class _Counted(BaseException):
    """Ends a trace at its last loss. Keras would take an Exception for a layer's fault."""


class JointStep:
    def __init__(self, session: Session, model: keras.Model, method: Method, xla: bool) -> None:
        self._session = session
        self._model = model
        self._method = inlined(method)
        self._xla = xla
        self._first = Program(self._differentiate, xla=True)
        self._counting = traced(self._count, xla=True)
        self._totals: list[tf.Variable] = []  # of the divisors, for the first stage to read
        self._deferred: list[DeferredUpdate] = []  # by the first stage
        self._updates: dict[tuple[object, ...], Update] = {}
        self._one_message = may_wait(model)  # until a trace shows otherwise

    def __call__(self, batch: Any, riders: Riders | None = None) -> Any:
        """A collective, which returns this rank's logs. It sends the riders if it can."""
        averager = self._session.averager
        riders = riders if self._one_message and not tf.executing_eagerly() else None
        if xla := self._xla and self._can_count_ahead(batch):
            logs, deferred = self._run_compiled(batch)
        elif riders:
            with averager.deferring() as deferred:
                logs = self._run(batch, averager.total)
        else:
            return self._run(batch, averager.total)
        if not (riders and deferred):
            for each in deferred:
                update = self._update(each, xla)
                update(update.exchange(each.gradients)[0])
            return logs

        first, outgoing = deferred[0], riders.outgoing(logs)
        step = tf.compat.v1.get_default_graph().get_operations()
        steered = not xla and first.is_outdated
        update = self._update(first, xla)
        means, sums = update.exchange(first.gradients, outgoing)
        riders.receive(logs, sums)
        with graphs.recorded() as updating:
            update(means)
        steered = steered or feeds(step, updating)  # which would tie the update to this trace
        if steered or len(deferred) > 1 or not commute(step[first.place :], updating):
            self._one_message = False
            raise TraceAgain
        return logs

    def _update(self, deferred: DeferredUpdate, xla: bool) -> Update:
        kinds = map(type, deferred.gradients)
        key = (xla, id(deferred.optimizer), *map(id, deferred.variables), *kinds)
        if key not in self._updates:
            self._updates[key] = Update(self._session, self._model.name, deferred, xla)
        return self._updates[key]

    def _run_compiled(self, batch: Any) -> tuple[Any, list[DeferredUpdate]]:
        if self._totals:
            totals = tf.unstack(self._session.averager.total(self._counting(batch)))
            for variable, total in zip(self._totals, totals, strict=True):
                variable.assign(total)
        logs, own = self._first(batch)
        place = len(tf.compat.v1.get_default_graph().get_operations())
        pairs = zip(self._deferred, own, strict=True)
        return logs, [replace(each, gradients=gradients, place=place) for each, gradients in pairs]

    def _run(self, batch: Any, total: Total) -> Any:
        with Reductions(self._session, self._model, batch, total).joined():
            logs = self._method(batch)
        study_metrics(self._session, self._model)
        return logs

    def _can_count_ahead(self, batch: Any) -> bool:
        self._first.concrete(batch)  # which finds the losses, and builds the model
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

        with self._session.averager.deferring() as self._deferred:
            logs = self._run(batch, read)
        return logs, [update.gradients for update in self._deferred]


def inlined(method: Any) -> Method:
    """Without a `@tf.function` of its own, which would put its losses and metrics out of reach."""
    if hasattr(method, "python_function") and method.input_signature is None:
        return functools.partial(call_user, method.python_function)
    plain: Method = method
    return plain
