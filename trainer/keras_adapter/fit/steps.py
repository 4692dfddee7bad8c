"""What takes the place of a model's `train_function` and `test_function`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf

from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.compat.keras_fit import plain_function, pythonify_logs
from ringleader.trainer.compat.keras_internals import sublayers
from ringleader.trainer.keras_adapter.fit.logs import Logs, batch_logs, gather_logs, mean_logs
from ringleader.trainer.keras_adapter.fit.rescue.commit import FitCommit, Kept
from ringleader.trainer.keras_adapter.fit.step.joint_step import Method
from ringleader.trainer.keras_adapter.fit.step.rank_step import RankStep, StepResult
from ringleader.trainer.keras_adapter.fit.unshared import warn_of_unshared
from ringleader.trainer.keras_adapter.lockstep import GlobalBatch, Lockstep
from ringleader.trainer.keras_adapter.replication import (
    broadcast_state,
    compare_replicas,
    optimizers_in,
    recurrent_states,
    separate_seeds,
    state_of,
    weights_of,
)
from ringleader.trainer.keras_adapter.session import Session
from ringleader.trainer.step.gradients.batch_norm import synchronise, synchronised_layers


class Observer(Protocol):
    """Of the steps of a run's `fit`."""

    def before_execution(self, execution: "Execution") -> None: ...
    def before_step(self, batch: GlobalBatch) -> None: ...
    def after_step(self, execution: "Execution", batch: GlobalBatch, kept: Kept | None) -> None: ...


class Forecaster(Protocol):
    """What a step sends about the next; see `Lockstep`."""

    def forecast(self) -> np.ndarray: ...
    def hear(self, summed: np.ndarray) -> None: ...


@dataclass
class Execution:
    """The steps of one call, and afterwards what came of them."""

    batches: Iterable[GlobalBatch]
    observer: Observer | None = None
    forecaster: Forecaster | None = None
    earlier_steps: int = 0  # those of its steps that the attempt before this one made
    steps: int = 0
    examples: int = 0
    own_examples: int = 0  # in the last step
    own_logs: Logs = field(default_factory=dict)
    means: Logs | None = None  # of the ranks' logs, if the step exchanges them
    gathered: list[Logs] = field(default_factory=list)  # if not, each rank's, at the end
    logs: Logs = field(default_factory=dict)


class StepFunction:
    """Given anything but an Execution, it does what Keras's own function would."""

    training = False

    def __init__(self, session: Session, model: keras.Model, method: Method) -> None:
        self.shapes: set[Any] = set()
        self.xla = bool(model.jit_compile) and not model.run_eagerly
        self.shared = False  # whether the ranks are known to hold one model
        self._session = session
        self._model = model
        self._method = method
        self._objects = {"model": model}
        self._plain = plain_function(model, method)
        self._step: RankStep | None = None
        self.commit: FitCommit | None = None
        self.graph: tf.Graph | None = None  # of a training step, unless it runs eagerly

    def __call__(self, execution: Any) -> Any:
        if not isinstance(execution, Execution):
            return self._plain(execution)
        if observer := execution.observer:
            observer.before_execution(execution)
        forecaster = execution.forecaster
        for batch in execution.batches:
            forecast = forecaster.forecast() if forecaster else None
            slow = batch.compiles or not self.shared
            self._session.world.heartbeat.beat(
                "compiling the step" if slow else "computing a step", slow
            )
            self.prepare(batch.local)
            step = self._step = self._step or self._compile()
            if observer:
                observer.before_step(batch)
            result = (
                step(batch.local, forecast) if batch.own else self._stand_in(step, batch, forecast)
            )
            execution.steps += 1
            execution.examples += batch.total
            execution.own_examples = batch.own
            execution.own_logs, execution.means = result.logs, result.means
            if forecaster:
                forecaster.hear(result.forecasts)
            if observer:
                observer.after_step(execution, batch, result.kept)
            del result
        means = execution.means
        if means is None:
            came = gather_logs(self._session, execution.own_logs, execution.own_examples)
            execution.gathered = [logs for logs, _ in came]
            means = pythonify_logs(mean_logs(came))
        execution.logs = means
        return dict(means)

    def commit_steps(self) -> FitCommit:
        """From now on each step keeps what a rescue needs."""
        if self.commit is None:
            self.commit, self._step = FitCommit(self._session, self._model), None
        return self.commit

    def prepare(self, batch: Any) -> None:
        """Have Keras make whatever variables it has put off, and give every rank rank 0's."""
        if not self.shared:
            if not self._is_built():
                with _undoing(self._recurrent_states):
                    self._plain(iter([batch]))
                self._model.reset_metrics()
            broadcast_state(self._session, weights_of(self._model))
            self.shared = True

    def _compile(self) -> RankStep:
        return RankStep(
            self._session, self._model, self._method, self.xla, self.training, self.commit
        )

    def _stand_in(
        self, step: RankStep, batch: GlobalBatch, forecast: np.ndarray | None
    ) -> StepResult:
        """A step that is run only for the collectives in it."""
        step.trace(batch.local)  # which may make metrics
        with _undoing(lambda: [*self._model.metrics_variables, *self._recurrent_states()]):
            return step(batch.local, forecast)

    def _recurrent_states(self) -> list[keras.Variable]:
        return list(recurrent_states(self._objects).values())

    def _is_built(self) -> bool:
        return all(layer.built for layer in (self._model, *sublayers(self._model)))


class TrainFunction(StepFunction):
    training = True

    def __init__(self, session: Session, model: keras.Model, method: Method) -> None:
        super().__init__(session, model, method)
        self._compared = False

    def __call__(self, execution: Any) -> Any:
        if isinstance(execution, Execution) or self._session.world.size == 1:
            logs = super().__call__(execution)
        else:  # train_on_batch
            one = Execution(Lockstep(self._session, execution, self.training, self.shapes))
            super().__call__(one)
            logs = batch_logs(self._session, self._model, one.own_logs, one.own_examples)
        if not self._compared and self._session.world.size > 1:
            self._compared = True
            compare_replicas(self._session, state_of(self._objects))
            warn_of_unshared(self._session, self._model, self.graph)
        return logs

    def prepare(self, batch: Any) -> None:
        if self.shared:
            return
        session, optimizers = self._session, optimizers_in(self._objects).values()
        for optimizer in optimizers:
            session.averager.hook(optimizer)
        unbuilt = [optimizer for optimizer in optimizers if not optimizer.built]
        synchronised = self._synchronise()
        self._step = self._step or self._compile()
        self.graph = self._step.trace(batch)
        if self.graph is None and (unbuilt or not self._is_built()):
            self._rehearse(batch)
        # That trace took the first loss scale for a constant, and missed layers made during it.
        scaled = any(isinstance(each, keras.optimizers.LossScaleOptimizer) for each in unbuilt)
        if self._synchronise() != synchronised or scaled:
            self._step = self._compile()
        broadcast_state(session, state_of(self._objects))
        separate_seeds(session, self._objects)
        self.shared = True

    def _synchronise(self) -> int:
        """Make good on Keras's `synchronized=True`. Returns how many layers have it."""
        session = self._session
        layers = Inventory.of(self._objects).layers.values() if session.world.size > 1 else ()
        asking = synchronised_layers(layers, every=False)
        for layer in asking:
            synchronise(layer, session.runtime.collectives, session.averager.share)
        return len(asking)

    def _compile(self) -> RankStep:
        """Only Keras's own step is known to need no collective but those between the stages."""
        is_own = getattr(self._method, "__func__", None) is not keras.Model.train_step
        if self.xla and self._session.world.size > 1 and (is_own or self._synchronise()):
            self.xla = False
            reason = "has its own train_step" if is_own else "synchronises batch norm"
            self._session.warn(f"{self._model.name} trains without XLA, because it {reason}")
        return super()._compile()

    def _rehearse(self, batch: Any) -> None:
        """An eager step makes its variables only by running, so it runs once without an update."""
        before = [(variable, variable.numpy()) for variable in self._model.non_trainable_variables]
        with _undoing(self._recurrent_states), self._session.averager.deferring(), _no_graphs():
            self._method(batch)
        for variable, value in before:
            variable.assign(value)
        self._model.reset_metrics()


@contextmanager
def _no_graphs() -> Iterator[None]:
    """An update inside a tf.function of the script's could not be put off."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


@contextmanager
def _undoing(variables: Callable[[], list[keras.Variable]]) -> Iterator[None]:
    """Afterwards they are as they were, and any that the block has made are zero."""
    before = {id(variable): variable.numpy() for variable in variables()}
    yield
    for variable in variables():
        variable.assign(before.get(id(variable), tf.zeros_like(variable)))
