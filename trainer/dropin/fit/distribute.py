"""`distribute`: a Keras model whose `fit` trains one model on all ranks.

Only the instance's methods are replaced. Its class, and so whatever is saved, stays Keras's own.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import keras
from keras import callbacks

from ringleader.configs.errors import UsageError
from ringleader.trainer.comm.replicas import broadcast
from ringleader.trainer.compat import keras_fit
from ringleader.trainer.compat.keras_internals import is_keras_2
from ringleader.trainer.dropin.fit.callback import MARK, RunCallback
from ringleader.trainer.dropin.fit.logs import Logs
from ringleader.trainer.dropin.fit.passes import Passes
from ringleader.trainer.dropin.fit.run import Run
from ringleader.trainer.dropin.fit.steps import Step, TrainStep
from ringleader.trainer.dropin.replication import (
    optimizers_in,
    refuse_drift,
    share,
    state_of,
    weights_of,
)
from ringleader.trainer.dropin.session import Session, current

Model = TypeVar("Model", bound=keras.Model)
Method = Callable[..., Any]

_WRITERS = (
    callbacks.BackupAndRestore,
    callbacks.CSVLogger,
    callbacks.ModelCheckpoint,
    callbacks.ProgbarLogger,
    callbacks.RemoteMonitor,
    callbacks.TensorBoard,
    getattr(callbacks, "OrbaxCheckpoint", callbacks.ModelCheckpoint),  # from Keras 3.13
)
_TALKERS = (callbacks.EarlyStopping, callbacks.LearningRateScheduler, callbacks.ReduceLROnPlateau)


def distribute(model: Model) -> Model:
    """Have all ranks train this model together, from rank 0's weights. Returns the same model."""
    session = current()
    if is_keras_2(model):
        raise UsageError(
            "trainer.distribute takes a Keras 3 model, and this one is Keras 2's (tf_keras); build "
            "it with `import keras`, or stay with Keras 2 and use Horovod's DistributedOptimizer"
        )
    if not isinstance(model, keras.Model):
        raise UsageError(f"trainer.distribute takes a Keras 3 model, not {type(model).__name__}")
    if model.distribute_strategy.num_replicas_in_sync > 1:
        raise UsageError("trainer.distribute replaces tf.distribute; remove the strategy's scope")
    if MARK not in vars(model):
        object.__setattr__(model, MARK, _Replica(session, model))
    if session.world.size > 1:
        for optimizer in optimizers_in({"model": model}).values():
            session.averager.hook(optimizer)
        share(session, weights_of(model))
    return model


class _Replica:
    def __init__(self, session: Session, model: keras.Model) -> None:
        self._session = session
        self._model = model
        self._steps: dict[bool, Step] = {}  # by whether they train
        self._calls: list[_Call] = []  # `fit` calls `evaluate`, and so may a callback
        wrappers: dict[str, Method] = {
            "fit": self._fit,
            "evaluate": self._evaluate,
            "predict": self._predict,
            **dict.fromkeys(("save", "save_weights", "export"), self._write_once),
            keras_fit.MAKE_FUNCTION: self._make_function,
            keras_fit.BEFORE_EPOCHS: self._take_over,
            keras_fit.AFTER_EPOCH: self._conclude,
        }
        for name, wrapper in wrappers.items():
            method = getattr(model, name)
            bound = functools.update_wrapper(functools.partial(wrapper, method), method)
            object.__setattr__(model, name, bound)
        model.train_function = model.test_function = None  # an earlier fit's know no other rank

    def _fit(self, fit: Method, /, *args: Any, **kwargs: Any) -> Any:
        session, (args, options) = self._session, self._options(fit, args, kwargs)
        listed = options.get("callbacks", [])
        asking = [callback for callback in listed if isinstance(callback, RunCallback)]
        if set(session.meetings.hold("starting fit", len(asking))) not in ({0}, {1}):
            raise UsageError("give fit one RunCallback on every rank; only rank 0's writes")
        call = _Call(together=session.world.size > 1 or bool(asking), trains=True)
        if call.together:
            if not any(isinstance(callback, callbacks.History) for callback in listed):
                listed.append(callbacks.History())  # Keras would add it after the two below
            options["callbacks"] = [*listed, _Agreement(session)]
        if asking:
            first_epoch = options.get("initial_epoch", 0)
            call.run = Run(session, asking[0], listed, lambda: call.passes, first_epoch)
            options["callbacks"].append(call.run)
        with self._during(call):
            return fit(*args, **options)

    def _evaluate(self, evaluate: Method, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get(keras_fit.FROM_FIT):
            outer, options = self._calls[-1], kwargs
            call = _Call(outer.together, validates=outer)
        else:
            args, options = self._options(evaluate, args, kwargs)
            several = self._session.world.size > 1
            call = _Call(several and self._session.meetings.all_come("starting evaluate"))
        with self._during(call):
            return evaluate(*args, **options)

    def _predict(self, predict: Method, /, *args: Any, **kwargs: Any) -> Any:
        args, options = self._options(predict, args, kwargs)
        return predict(*args, **options)

    def _write_once(self, write: Method, /, *args: Any, **kwargs: Any) -> Any:
        self._session.world.pulse.beat("saving the model", patient=True)
        result = None if self._session.world.rank else write(*args, **kwargs)
        caller = sys._getframe(1)  # noqa: SLF001
        self._session.meetings.follow_chief(f"{caller.f_code.co_name}:{caller.f_lineno}")
        return result

    def _options(
        self, method: Method, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A call's arguments, by name where that can be, with Keras's output left to rank 0."""
        parameters = inspect.signature(method).parameters.values()
        names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        if len(args) <= len(names):
            args, kwargs = (), dict(**dict(zip(names, args, strict=False)), **kwargs)
        if given := kwargs.pop("callbacks", None):
            is_list = isinstance(given, callbacks.CallbackList)
            kwargs["callbacks"] = keras.tree.flatten(given.callbacks if is_list else given)
        if self._session.world.rank:
            kwargs["verbose"] = 0
            if given:
                kwargs["callbacks"] = [
                    c for c in kwargs["callbacks"] if not isinstance(c, _WRITERS)
                ]
            for callback in kwargs.get("callbacks", ()):
                if isinstance(callback, _TALKERS):
                    callback.verbose = 0
        return args, kwargs

    @contextmanager
    def _during(self, call: "_Call") -> Iterator[None]:
        self._calls.append(call)
        try:
            yield
        except BaseException as error:
            if call.run:
                call.run.abandon(error)
            raise
        finally:
            self._calls.pop()

    def _make_function(self, _: Method, method: Method) -> Step:
        trains = method == self._model.train_step
        self._steps[trains] = (TrainStep if trains else Step)(self._session, self._model, method)
        return self._steps[trains]

    def _take_over(self, build: Method, iterator: Any = None, data_batch: Any = None) -> None:
        """Keras calls this with the epoch iterator of each fit and evaluate, before using it."""
        build(iterator=iterator, data_batch=data_batch)
        if iterator is None or not self._calls or not self._calls[-1].together:
            return
        call, model = self._calls[-1], self._model
        (model.make_train_function if call.trains else model.make_test_function)()
        if call.trains not in self._steps:
            which = "train" if call.trains else "test"
            raise UsageError(f"a distributed model cannot have its own make_{which}_function")
        self._steps[call.trains].shared = call.validates is not None
        call.passes = Passes(self._session, model, iterator, lambda: self._steps[call.trains])
        if call.validates and call.validates.run:
            call.passes.between = call.validates.run.while_validating

    def _conclude(self, conclude: Method, logs: Logs) -> Any:
        """Keras calls this at the end of each pass, for the logs that callbacks will see."""
        if not self._calls or not self._calls[-1].together:
            return conclude(logs)
        call, model, session = self._calls[-1], self._model, self._session
        logs, cut_short = call.passes.conclude()
        if call.trains:
            model.stop_training = model.stop_training or cut_short
        if call.trains and session.world.size > 1:
            state = state_of({"model": model})
            session.world.pulse.beat("comparing the replicas", patient=True)
            refuse_drift(session, state)
            broadcast(session.runtime.collectives, state.unreplicated())
        session.world.pulse.beat("running the callbacks", patient=True)
        return logs


class _Call:
    """A `fit` or an `evaluate` that is under way."""

    passes: Passes

    def __init__(
        self, together: bool, trains: bool = False, validates: "_Call | None" = None
    ) -> None:
        self.together = together
        self.trains = trains
        self.validates = validates
        self.run: Run | None = None


class _Agreement(callbacks.Callback):
    """It follows the script's callbacks, some of which only rank 0 may have."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def on_train_begin(self, logs: Logs | None = None) -> None:
        model = self.model
        epoch = self._session.meetings.hold("starting fit", keras_fit.initial_epoch(model))[0]
        keras_fit.set_initial_epoch(model, epoch)
        if epoch:  # BackupAndRestore has loaded rank 0's, and no step may be left
            share(self._session, weights_of(model))

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        votes = self._session.meetings.hold("ending an epoch", bool(self.model.stop_training))
        self.model.stop_training = any(votes)

    def on_train_end(self, logs: Logs | None = None) -> None:
        """Every rank can then read what rank 0's callbacks wrote, and has what they restored."""
        share(self._session, weights_of(self.model))
