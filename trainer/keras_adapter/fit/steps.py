"""What takes the place of a model's `train_function` and `test_function`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import keras
import tensorflow as tf

from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.compat.keras_fit import plain_function, pythonify_logs
from ringleader.trainer.compat.keras_internals import sublayers
from ringleader.trainer.keras_adapter.averaging import DeferredUpdate
from ringleader.trainer.keras_adapter.fit.logs import Logs, mean_logs
from ringleader.trainer.keras_adapter.lockstep import GlobalBatch, Lockstep
from ringleader.trainer.keras_adapter.replication import (
    broadcast_state,
    compare_replicas,
    optimizers_in,
    separate_seeds,
    state_of,
    weights_of,
)
from ringleader.trainer.keras_adapter.session import Session
from ringleader.trainer.step.batch_norm import synchronise, synchronised_layers
from ringleader.trainer.step.xla import adds_up, is_tuned_by_each_rank

Method = Callable[[Any], Any]


@dataclass
class Execution:
    """The steps of one call, and afterwards what came of them."""

    batches: Iterable[GlobalBatch]
    steps: int = 0
    examples: int = 0
    input_seconds: float = 0.0
    own_examples: int = 0  # in the last step
    own_logs: Logs = field(default_factory=dict)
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
        self._plain = plain_function(model, method)

    def __call__(self, execution: Any) -> Any:
        if not isinstance(execution, Execution):
            return self._plain(execution)
        for batch in execution.batches:
            slow = batch.compiles or not self.shared
            self._session.world.heartbeat.beat(
                "compiling the step" if slow else "computing a step", slow
            )
            self.prepare(batch.local)
            logs, means = (self._run if batch.own else self._run_unmeasured)(batch.local)
            execution.steps += 1
            execution.examples += batch.total
            execution.input_seconds += batch.input_seconds
            execution.own_examples = batch.own
        execution.own_logs = pythonify_logs(logs)
        if means is None:
            means = mean_logs(self._session, execution.own_logs, execution.own_examples)
        execution.logs = pythonify_logs(means)
        return dict(execution.logs)

    def prepare(self, batch: Any) -> None:
        """Have Keras make whatever variables it has put off, and give every rank rank 0's."""
        if not self.shared:
            if not self._is_built():
                self._run(batch)
                self._model.reset_metrics()
            broadcast_state(self._session, weights_of(self._model))
            self.shared = True

    def _run(self, batch: Any) -> Any:
        """This rank's logs, and their means over the ranks if the step has exchanged them."""
        return self._plain(iter([batch])), None

    def _run_unmeasured(self, batch: Any) -> Any:
        before = {id(variable): variable.numpy() for variable in self._model.metrics_variables}
        result = self._run(batch)
        for variable in self._model.metrics_variables:  # the first step makes some
            variable.assign(before.get(id(variable), tf.zeros_like(variable)))
        return result

    def _is_built(self) -> bool:
        return all(layer.built for layer in (self._model, *sublayers(self._model)))


class TrainFunction(StepFunction):
    training = True

    def __init__(self, session: Session, model: keras.Model, method: Method) -> None:
        super().__init__(session, model, method)
        self._method = method
        self._objects = {"model": model}
        self._function: Any = None
        self._compared = False

    def __call__(self, execution: Any) -> Any:
        if not isinstance(execution, Execution) and self._session.world.size > 1:  # train_on_batch
            execution = Execution(Lockstep(self._session, execution, self.training, self.shapes))
        logs = super().__call__(execution)
        if not self._compared and self._session.world.size > 1:
            self._compared = True
            compare_replicas(self._session, state_of(self._objects))
        return logs

    def prepare(self, batch: Any) -> None:
        if self.shared:
            return
        session, optimizers = self._session, optimizers_in(self._objects).values()
        for optimizer in optimizers:
            session.averager.hook(optimizer)
        unbuilt = [optimizer for optimizer in optimizers if not optimizer.built]
        synchronised = self._synchronise()
        self._function = self._function or self._compile(synchronised)
        if not self._model.run_eagerly:
            self._function.get_concrete_function(batch)
        elif unbuilt or not self._is_built():
            self._rehearse(batch)
        # That trace took the first loss scale for a constant, and missed layers made during it.
        scaled = any(isinstance(each, keras.optimizers.LossScaleOptimizer) for each in unbuilt)
        if self._synchronise() != synchronised or scaled:
            self._function = self._compile(self._synchronise())
        broadcast_state(session, state_of(self._objects))
        separate_seeds(session, self._objects)
        self.shared = True

    def _run(self, batch: Any) -> Any:
        return self._function(batch)

    def _synchronise(self) -> int:
        """Make good on Keras's `synchronized=True`. Returns how many layers have it."""
        session = self._session
        layers = Inventory.of(self._objects).layers.values() if session.world.size > 1 else ()
        asking = synchronised_layers(layers, every=False)
        for layer in asking:
            synchronise(layer, session.runtime.collectives, session.averager.share)
        return len(asking)

    def _compile(self, synchronised: int) -> Any:
        """XLA cannot compile a collective, so the exchange must lie between compiled parts."""
        model, method, session = self._model, self._method, self._session
        several = session.world.size > 1
        is_own = getattr(method, "__func__", None) is not keras.Model.train_step
        if self.xla and several and (is_own or synchronised):
            self.xla = False
            reason = "has its own train_step" if is_own else "synchronises batch norm"
            session.warn(f"{model.name} trains without XLA, because it {reason}")
        elif self.xla and several:
            method = self._in_stages()

        def step(batch: Any) -> Any:
            with session.runtime.collectives.named("step"):
                logs = method(batch)
                return logs, session.averager.scalars(logs)

        return step if model.run_eagerly else _graph(step, self.xla and not several)

    def _in_stages(self) -> Method:
        session, averager = self._session, self._session.averager
        tuned_apart = is_tuned_by_each_rank(session.world.size, session.runtime.on_gpu)
        updates: list[DeferredUpdate] = []

        def differentiate(batch: Any) -> tuple[Any, list[Any]]:
            with averager.deferring() as noted:
                logs = self._method(batch)
            updates[:] = noted
            return logs, [update.gradients for update in updates]

        def apply(means: list[Any]) -> None:
            with averager.already_averaged():
                for update, gradients in zip(updates, means, strict=True):
                    update.optimizer.apply(gradients, update.variables)

        first, last = _graph(differentiate, xla=True), _graph(apply, xla=True)

        def step(batch: Any) -> Any:
            logs, own = first(batch)
            means = [averager.gradients(g, u.variables) for g, u in zip(own, updates, strict=True)]
            if tuned_apart and adds_up(last.get_concrete_function(means).graph):
                session.warn(
                    f"{self._model.name}'s update runs without XLA, because its optimizer or its "
                    "clipping sums over a weight, which XLA does in another order on each GPU"
                )
                apply(means)
            else:
                last(means)
            return logs

        return step

    def _rehearse(self, batch: Any) -> None:
        """An eager step makes its variables only by running, so it runs once without an update."""
        before = [(variable, variable.numpy()) for variable in self._model.non_trainable_variables]
        with self._session.averager.deferring() as updates:
            self._method(batch)
        for variable, value in before:
            variable.assign(value)
        self._model.reset_metrics()
        for update in updates:
            if not update.optimizer.built:
                update.optimizer.build(update.variables)


def _graph(function: Callable[..., Any], xla: bool) -> Any:
    return tf.function(function, autograph=False, reduce_retracing=True, jit_compile=xla)
