"""One step of `fit` or `evaluate` on this rank, with all that it sends and keeps."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ringleader.trainer.keras_adapter.fit.logs import Logs, as_numbers
from ringleader.trainer.keras_adapter.fit.rescue.commit import FitCommit, Kept
from ringleader.trainer.keras_adapter.fit.step.joint_step import JointStep, Method
from ringleader.trainer.keras_adapter.fit.step.program import Program, traced
from ringleader.trainer.keras_adapter.fit.step.riders import Riders
from ringleader.trainer.keras_adapter.lockstep import no_forecast
from ringleader.trainer.keras_adapter.session import Session
from ringleader.trainer.step.clock import HostValue


class StepResult(NamedTuple):
    logs: Logs  # this rank's
    means: Logs | None  # of the ranks' logs, if the step exchanges them
    forecasts: np.ndarray  # their sum
    kept: Kept | None


class RankStep:
    def __init__(
        self,
        session: Session,
        model: keras.Model,
        method: Method,
        xla: bool,
        training: bool,
        commit: FitCommit | None,
    ) -> None:
        self._session, self._training, self._commit = session, training, commit
        several = session.world.size > 1
        self._joint = JointStep(session, model, method, xla) if several else None
        self._whole = xla and not several  # whether XLA compiles the method in one piece
        self._method = traced(method, xla=True) if self._whole and commit else method
        eager = model.run_eagerly
        self._program = None if eager else Program(self._run, self._whole and not commit)
        with tf.device("/cpu:0"):
            self._no_forecast = tf.constant(no_forecast(session.world.size))
        self._waiting = HostValue()

    def __call__(self, batch: Any, forecast: np.ndarray | None) -> StepResult:
        """A collective."""
        world, size = self._session.world, self._no_forecast.shape[0]
        sent = self._no_forecast if forecast is None else tf.constant(forecast)
        world.at_exchange = lambda: bool(self._waiting.read())
        try:
            logs, means, summed, snapshot = (self._program or self._run)(batch, sent)
        finally:
            world.at_exchange = None
        summed = summed.numpy()
        means = None if means is None else as_numbers(means)
        kept = None if snapshot is None else Kept(snapshot, summed[size:])
        return StepResult(as_numbers(logs), means, summed[:size], kept)

    def trace(self, batch: Any) -> tf.Graph | None:
        """None if it runs eagerly."""
        return self._program.concrete(batch, self._no_forecast).graph if self._program else None

    def _run(self, batch: Any, forecast: tf.Tensor) -> tuple[Any, Any, Any, Any]:
        session, commit, joint = self._session, self._commit, self._joint

        def vector(logs: Any) -> tf.Tensor:
            return tf.concat([forecast, commit.outgoing(logs)], 0) if commit else forecast

        def train() -> Any:
            logs = joint(batch, riders) if joint else self._method(batch)
            if riders.summed is None:
                riders.send_alone(logs)
            return logs

        riders = Riders(session.averager, vector)
        with session.runtime.collectives.named("step"):
            if not self._training:
                return (joint or self._method)(batch), None, forecast, None
            logs, snapshot = commit.run(train, self._whole) if commit else (train(), None)
        if joint and not tf.executing_eagerly():
            self._note_waiting(riders.summed)
        return logs, riders.means, riders.summed, snapshot

    def _note_waiting(self, last: tf.Tensor) -> None:
        """From the first collective to the last, so that a hang elsewhere is not blamed on it."""
        operations = tf.compat.v1.get_default_graph().get_operations()
        first = next(each for each in operations if each.type.startswith("Horovod"))
        for after, waiting in ((first.inputs, 1.0), ([last], 0.0)):
            with tf.control_dependencies(list(after)):
                self._waiting.assign(np.float64(waiting))
