"""The private names of Keras's `fit` and of its callbacks."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import keras
import tensorflow as tf
from keras.src.callbacks.monitor_callback import MonitorCallback
from keras.src.trainers.compile_utils import CompileMetrics
from keras.src.trainers.data_adapters import array_slicing
from keras.src.trainers.data_adapters.array_data_adapter import ArrayDataAdapter
from keras.src.utils.python_utils import pythonify_logs
from tensorflow.python.ops.gen_dataset_ops import iterator_get_next

__all__ = ["MonitorCallback", "pythonify_logs"]

# Methods of a model that `fit` and `evaluate` call, and an instance may replace.
MAKE_FUNCTION = "_make_function"  # (train_step or test_step) gives the function of an iterator
BEFORE_EPOCHS = "_maybe_symbolic_build"  # (iterator=the epoch iterator), before its first use
AFTER_EPOCH = "_get_metrics_result_or_logs"  # (the last step's logs) gives those of the pass
# The argument with which `fit` calls `evaluate`.
FROM_FIT = "_use_cached_eval_dataset"
# What EarlyStopping, ReduceLROnPlateau, ModelCheckpoint and SwapEMAWeights remember.
COUNTERS = (
    "best",
    "best_epoch",
    "wait",
    "stopped_epoch",
    "cooldown_counter",
    "_batches_seen_since_last_saving",
    "_last_batch_seen",
    "_ema_weights_in_model",
)

# The numbers of an execution's first and last step, and what the step's function is given.
Executions = Iterator[tuple[int, int, Any]]


def plain_function(model: keras.Model, step: Callable[[Any], Any]) -> Any:
    """Keras's own train_function or test_function, whatever the instance has replaced."""
    return getattr(type(model), MAKE_FUNCTION)(model, step)


def plain_executions(epoch_iterator: Any) -> Executions:
    """One epoch as Keras would go through it, whatever `replace_executions` has done."""
    executions: Executions = type(epoch_iterator)._enumerate_iterator(epoch_iterator)
    return executions


def replace_executions(epoch_iterator: Any, executions: Callable[[], Executions]) -> None:
    epoch_iterator._enumerate_iterator = executions


def quick_reader(iterator: Any) -> Iterator[Any] | None:
    """The same batches, if it is tf.data's and they hold only plain tensors.

    Its own `next` spends longer on rebuilding a batch's structure than on getting the batch.
    """
    in_turn = tf.config.experimental.get_synchronous_execution()
    if not (in_turn and hasattr(iterator, "_iterator_resource")):
        return None
    specs = tf.nest.flatten(iterator.element_spec)
    if not all(type(spec) is tf.TensorSpec for spec in specs):
        return None
    numbers = list(range(len(specs)))
    places = tf.nest.pack_sequence_as(iterator.element_spec, numbers)
    if any(place not in numbers for place in keras.tree.flatten(places)):
        return None  # Keras does not see into such a structure
    types, shapes = [spec.dtype for spec in specs], [spec.shape for spec in specs]

    def read() -> Iterator[Any]:
        with suppress(tf.errors.OutOfRangeError):
            while True:
                flat = iterator_get_next(iterator._iterator_resource, types, shapes)
                yield keras.tree.map_structure(flat.__getitem__, places)

    return read()


def slice_without_autotuning(epoch_iterator: Any) -> None:
    """If it reads arrays. An autotuned iterator may take seconds to end, in every epoch."""
    if isinstance(epoch_iterator.data_adapter, ArrayDataAdapter):
        options, dataset = tf.data.Options(), epoch_iterator._distributed_dataset
        options.autotune.enabled = False
        epoch_iterator._distributed_dataset = dataset.with_options(options)


def initial_epoch(model: keras.Model) -> int | None:
    """Where a callback's `on_train_begin` has told `fit` to start."""
    epoch: int | None = model._initial_epoch
    return epoch


def set_initial_epoch(model: keras.Model, epoch: int | None) -> None:
    model._initial_epoch = epoch


def inner_metrics(metric: keras.Metric) -> list[keras.Metric]:
    """Those that it holds. The metrics given to `compile` are all held by one."""
    return [*metric._metrics, *(metric.metrics if isinstance(metric, CompileMetrics) else ())]


def can_cut(arrays: Any) -> bool:
    """Whether `validation_split` takes them."""
    return all(map(array_slicing.can_slice_array, keras.tree.flatten(arrays)))


def cut(arrays: Any, rows: slice) -> Any:
    """Some rows of each, as `validation_split` would take them."""
    return keras.tree.map_structure(
        lambda each: None if each is None else each[rows],
        array_slicing.convert_to_sliceable(arrays),
    )


def higher_is_better(model: keras.Model, monitor: str, mode: str) -> bool:
    """As ModelCheckpoint decides. Raises ValueError if it cannot."""
    callback = MonitorCallback(monitor, mode)
    callback.set_model(model)
    callback._set_monitor_op()
    return callback.monitor_op is keras.ops.greater
