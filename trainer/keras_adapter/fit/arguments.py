"""The arguments of `fit`, `evaluate` and `predict`, as one rank passes them on to Keras."""

import bisect
import inspect
import math
from collections.abc import Callable
from typing import Any

import keras
from keras import callbacks

from ringleader.configs.errors import ApiError
from ringleader.trainer.compat.keras_fit import can_cut, cut
from ringleader.trainer.keras_adapter.session import Session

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
_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
# Their hooks only read the logs and the model, unless they are to save every so many batches.
_WATCHERS = (
    callbacks.Callback,
    callbacks.BackupAndRestore,
    callbacks.ModelCheckpoint,
    callbacks.ProgbarLogger,
    callbacks.TensorBoard,
)


def acts_between_steps(callback: Any) -> bool:
    """Whether it might stop training, save, evaluate or change the input after any batch."""

    def only_watches(hook: str) -> bool:
        function = getattr(getattr(callback, hook, None), "__func__", None)
        return any(function is getattr(kind, hook) for kind in _WATCHERS)

    by_epochs = getattr(callback, "save_freq", "epoch") == "epoch"
    return not (by_epochs and all(map(only_watches, _BATCH_HOOKS)))


def for_rank(
    rank: int, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """They come back by name where that can be, and the callbacks as a flat list."""
    parameters = inspect.signature(method).parameters.values()
    names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    if len(args) <= len(names):
        args, kwargs = (), dict(**dict(zip(names, args, strict=False)), **kwargs)
    if given := kwargs.pop("callbacks", None):
        is_list = isinstance(given, callbacks.CallbackList)
        listed = keras.tree.flatten(given.callbacks if is_list else given)
        kwargs["callbacks"] = [each for each in listed if not (rank and isinstance(each, _WRITERS))]
    if rank:
        kwargs["verbose"] = 0
        for callback in kwargs.get("callbacks", ()):
            if isinstance(callback, _TALKERS):
                callback.verbose = 0
    return args, kwargs


def split_off_validation(session: Session, options: dict[str, Any]) -> dict[str, Any]:
    """A collective: `fit`'s options, with `validation_split` cut where Keras would cut all data."""
    names = ("x", "y", "sample_weight")
    fraction, arrays = options.get("validation_split"), tuple(map(options.get, names))
    if not fraction or options.get("validation_data") is not None or arrays[0] is None:
        return options
    if not can_cut(arrays):
        return options  # for Keras to refuse
    own = next(each for each in keras.tree.flatten(arrays) if each is not None).shape[0]
    counts = session.rendezvous.all_gather("splitting off validation data", int(own))
    kept = math.floor(sum(counts) * (1.0 - fraction))
    if not 0 < kept < sum(counts):
        raise ApiError(
            f"validation_split={fraction} of {sum(counts)} examples leaves none for training or "
            "none for validation"
        )
    at = _own_rows(counts, session.world.rank, kept)
    training = {n: x for n, x in zip(names, cut(arrays, slice(0, at)), strict=True) if n in options}
    validation = cut(arrays, slice(at, own))
    return options | training | {"validation_split": 0.0, "validation_data": validation}


def _own_rows(counts: list[int], rank: int, first: int) -> int:
    """How many of the first rows of all data are this rank's, if they were dealt as by `shard`."""

    def dealt(rounds: int) -> int:
        return sum(min(count, rounds) for count in counts)

    rounds = bisect.bisect_right(range(max(counts)), first, key=dealt) - 1
    in_last_round = [other for other, count in enumerate(counts) if count > rounds]
    return min(counts[rank], rounds) + (rank in in_last_round[: first - dealt(rounds)])
