"""The arguments of `fit`, `evaluate` and `predict`, with Keras's output left to rank 0."""

import inspect
from collections.abc import Callable
from typing import Any

import keras
from keras import callbacks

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
