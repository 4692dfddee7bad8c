"""`distribute`: a Keras model whose `fit` trains one model on all ranks.

Only the instance's methods are replaced. Its class, and so whatever is saved, stays Keras's own.
"""

import functools
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import keras
from keras import callbacks

from ringleader.configs.errors import ApiError
from ringleader.trainer.compat import keras_fit
from ringleader.trainer.compat.keras_internals import is_keras_2
from ringleader.trainer.distributed.replicas import broadcast
from ringleader.trainer.keras_adapter.fit.arguments import (
    acts_between_steps,
    for_rank,
    split_off_validation,
)
from ringleader.trainer.keras_adapter.fit.callback import MARK, RunCallback
from ringleader.trainer.keras_adapter.fit.epochs import JointIterator
from ringleader.trainer.keras_adapter.fit.logs import Logs
from ringleader.trainer.keras_adapter.fit.run import FitRun
from ringleader.trainer.keras_adapter.fit.steps import StepFunction, TrainFunction
from ringleader.trainer.keras_adapter.fit.sync import SyncCallback
from ringleader.trainer.keras_adapter.fit.timed import TimedFit, never_returning, refusal
from ringleader.trainer.keras_adapter.replication import (
    broadcast_state,
    compare_replicas,
    optimizers_in,
    state_of,
    weights_of,
)
from ringleader.trainer.keras_adapter.session import Session, current

Model = TypeVar("Model", bound=keras.Model)
Method = Callable[..., Any]


def distribute(model: Model) -> Model:
    """Make a Keras 3 model's `fit`, `evaluate` and `train_on_batch` data-parallel. Returns it.

    Every rank calls it, before or after `compile`. N ranks with a batch of B then compute what one
    process does with a batch of N * B, to rounding, or a warning says why not. The learning rate is
    not scaled. docs/existing-scripts.md lists the limits.

    - All ranks start from rank 0's weights and optimizer state. Ranks that were seeded alike get
      different dropout masks; `tf.random` is left alone. Weights and optimizers are compared after
      the first step and after each epoch.
    - Gradients are averaged inside `optimizer.apply`, before gradient clipping and loss scaling,
      for every optimizer that is an attribute of the model. Sparse gradients are as described at
      `average_gradients`.
    - A rank whose data ends early repeats its last batch at no weight, so each example counts once.
      With arrays from `shard`, `validation_split` cuts where Keras would cut all the data.
    - Your own callbacks run on every rank and see the same logs, and `model.stop_training` on any
      rank stops all. Only rank 0 shows progress and runs ModelCheckpoint, BackupAndRestore,
      TensorBoard, CSVLogger and RemoteMonitor.
    - `save`, `save_weights` and `export` write on rank 0, and the other ranks wait for the file.
    - Rank 0 may call `save`, `evaluate` and `predict` alone. Its `evaluate` then scores only the
      data that it is given, once the others have reached their next step, `evaluate`, `save` or the
      script's end. Do not put a barrier or a joint `evaluate` directly after it.
    - Batch norm uses each rank's own batch, unless `synchronized=True`. After each epoch all ranks
      take rank 0's non-trainable variables, except for the states of stateful RNNs.

    Losses are reduced as on the global batch, with weights, masks and `ignore_class`, also where
    your own step calls a `keras.losses.Loss`. These cases differ, and get a warning:
    - `reduction="sum"` outside `compile` gives the mean of the ranks' sums.
    - A number that is no mean over examples gives the mean of the ranks' numbers: Dice, a sum or
      masked mean written by hand, or an `activity_regularizer` in Keras 3.11. The check takes any
      sum that is divided by a constant for a mean.
    - A mask or sum in a nested tf.function, branch or loop is weighted by the ranks' examples.
    - A loss that mixes examples, such as a contrastive loss, sees only its rank's batch. The check
      looks for a matrix product of two tensors from the batch, or a learned value from the batch
      that is broadcast to all rows. It misses a shuffle of the rows, and whatever is in a nested
      tf.function or loop. A graph times its adjacency matrix may be a false alarm.

    An epoch's metrics are those of all examples, and a batch's logs in `fit` are the ranks' mean. A
    metric's variable is summed over the ranks if the step adds to it, so it should start from zero.
    A running maximum or minimum stays one, and an `aggregation` of "mean" or "only_first_replica"
    is followed. Any other metric gets a warning, except for a `Mean` that your own step gives one
    number per batch: that counts each rank's batch once, so it is a little off with uneven batches,
    and a statistic of pairs such as KID is that of the smaller batches.

    An ordinary step has one all-reduce. On a CPU, XLA compiles a dense update by one of Keras's
    optimizers whatever `jit_compile` says, unless `train.xla=false`. A step also needs:
    - an all-gather before it, and reads no batch ahead, with `run_eagerly`, with a callback that
      acts on training batches (other than the progress bar and TensorBoard), when a rank's data has
      ended, or when a batch has a new shape;
    - a small all-reduce for each masked or weight-normalised loss, or one in all with XLA;
    - a second all-reduce with several optimizers or one of your own, if the step sets the
      optimizer's attributes, or if a log reads what the update has written;
    - an all-gather of the logs, if they are not all floating-point scalars.
    """
    session = current()
    if is_keras_2(model):
        raise ApiError(
            "trainer.distribute takes a Keras 3 model, and this one is Keras 2's (tf_keras); build "
            "it with `import keras`, or stay with Keras 2 and use Horovod's DistributedOptimizer"
        )
    if not isinstance(model, keras.Model):
        raise ApiError(f"trainer.distribute takes a Keras 3 model, not {type(model).__name__}")
    if model.distribute_strategy.num_replicas_in_sync > 1:
        raise ApiError("trainer.distribute replaces tf.distribute; remove the strategy's scope")
    if MARK not in vars(model):
        object.__setattr__(model, MARK, _DistributedModel(session, model))
    if session.world.size > 1:
        for optimizer in optimizers_in({"model": model}).values():
            session.averager.hook(optimizer)
        broadcast_state(session, weights_of(model))
    return model


@dataclass
class _Call:
    """A `fit` or an `evaluate` that is under way."""

    together: bool
    trains: bool = False
    undisturbed: bool = False  # see JointIterator
    sync: SyncCallback | None = None  # of this `fit`, or of the one that this validates
    timed: TimedFit | None = None  # in a scaling study
    iterator: JointIterator | None = None  # once Keras has made its own


class _DistributedModel:
    def __init__(self, session: Session, model: keras.Model) -> None:
        self._session = session
        self._model = model
        self._steps: dict[bool, StepFunction] = {}  # by whether they train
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
        if not self._session.measuring:
            return self._joint_fit(fit, args, kwargs)
        with never_returning(self._session):
            self._joint_fit(fit, args, kwargs)
            raise refusal("is the model's own, and does not call Keras's")

    def _joint_fit(self, fit: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        session = self._session
        args, options = for_rank(session.world.rank, fit, args, kwargs)
        listed = options.get("callbacks", [])
        asking = [callback for callback in listed if isinstance(callback, RunCallback)]
        if set(session.rendezvous.all_gather("starting fit", len(asking))) not in ({0}, {1}):
            raise ApiError("give fit one RunCallback on every rank; only rank 0's writes")
        if session.measuring and not asking:
            raise refusal("has no RunCallback")
        if session.world.size == 1 and not asking:
            with self._during(_Call(together=False)):
                return fit(*args, **options)
        if session.world.size > 1:
            options = split_off_validation(session, options)

        def begin_run(epochs: int) -> FitRun | None:
            if not asking or call.iterator is None:
                return None
            span, settings = range(options.get("initial_epoch", 0), epochs), asking[0].settings
            return FitRun(session, settings, self._model, call.iterator, listed, span, cleanup)

        if not any(isinstance(callback, callbacks.History) for callback in listed):
            listed.append(callbacks.History())  # Keras would add it last
        call = _Call(together=True, trains=True, sync=SyncCallback(session, begin_run))
        # A rank that waits inside an eager step could not tell its watchdog so.
        disturbed = self._model.run_eagerly or any(map(acts_between_steps, listed))
        call.undisturbed = session.world.size > 1 and not disturbed
        if session.measuring:
            call.timed, listed = TimedFit(session, session.measuring, self._model, listed), []
        with ExitStack() as cleanup, self._during(call):
            return fit(*args, **options | {"callbacks": [*listed, call.sync]})

    def _evaluate(self, evaluate: Method, /, *args: Any, **kwargs: Any) -> Any:
        world = self._session.world
        if kwargs.get(keras_fit.FROM_FIT):
            call = _Call(self._calls[-1].together, sync=self._calls[-1].sync)
        else:
            args, kwargs = for_rank(world.rank, evaluate, args, kwargs)
            call = _Call(world.size > 1 and self._session.rendezvous.all_come("starting evaluate"))
        run = call.sync.run if call.sync else None
        with run.validating() if run else nullcontext(), self._during(call):
            return evaluate(*args, **kwargs)

    def _predict(self, predict: Method, /, *args: Any, **kwargs: Any) -> Any:
        args, options = for_rank(self._session.world.rank, predict, args, kwargs)
        return predict(*args, **options)

    def _write_once(self, write: Method, /, *args: Any, **kwargs: Any) -> Any:
        self._session.world.heartbeat.beat("saving the model", patient=True)
        result = None if self._session.world.rank else write(*args, **kwargs)
        # Rank 0 may also save alone, and paths may differ by rank, so the line tells saves apart.
        caller, _ = traceback.extract_stack(limit=2)
        self._session.rendezvous.wait_for_rank_0(f"{caller.name}:{caller.lineno}")
        return result

    @contextmanager
    def _during(self, call: _Call) -> Iterator[None]:
        self._calls.append(call)
        try:
            yield
        finally:
            self._calls.pop()

    def _make_function(self, _: Method, method: Method) -> StepFunction:
        trains = method == self._model.train_step
        kind = TrainFunction if trains else StepFunction
        self._steps[trains] = kind(self._session, self._model, method)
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
            raise ApiError(f"a distributed model cannot have its own make_{which}_function")
        step = functools.partial(self._steps.__getitem__, call.trains)
        step().shared = call.sync is not None and not call.trains
        keras_fit.slice_without_autotuning(iterator)
        call.iterator = JointIterator(self._session, model, iterator, step)
        call.iterator.undisturbed = call.undisturbed
        if call.timed:
            iterator.reset()  # as Keras would next
            call.timed.run(call.iterator)
        if call.sync and (run := call.sync.run):
            call.iterator.attach(run.controller, run.between_validation_steps)

    def _conclude(self, conclude: Method, logs: Logs) -> Any:
        """Keras calls this at the end of each pass, for the logs that callbacks will see."""
        if not self._calls or (iterator := self._calls[-1].iterator) is None:
            return conclude(logs)
        call, model, session = self._calls[-1], self._model, self._session
        logs, cut_short = iterator.conclude()
        if call.trains:
            model.stop_training = model.stop_training or cut_short
        if call.trains and session.world.size > 1:
            state = state_of({"model": model})
            session.world.heartbeat.beat("comparing the replicas", patient=True)
            compare_replicas(session, state)
            broadcast(session.runtime.collectives, state.unreplicated())
        session.world.heartbeat.beat("running the callbacks", patient=True)
        return logs
