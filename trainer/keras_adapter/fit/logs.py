"""Keras's logs, made the same on every rank."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ringleader.trainer.compat.keras_fit import pythonify_logs
from ringleader.trainer.keras_adapter.fit.metrics import assign_metrics, merge_metrics, read_metrics
from ringleader.trainer.keras_adapter.session import Session
from ringleader.trainer.tracking.means import merge

Logs = dict[str, Any]


def as_numbers(logs: Any) -> Logs:
    """As `pythonify_logs`, which is slow to find out what a tensor is."""
    if isinstance(logs, dict) and all(isinstance(x, tf.Tensor) for x in logs.values()):
        arrays = {name: logs[name].numpy() for name in sorted(logs)}
        if all(isinstance(x, np.floating) for x in arrays.values()):
            return {name: float(x) for name, x in arrays.items()}
    plain: Logs = pythonify_logs(logs)
    return plain


def gather_logs(session: Session, logs: Logs, examples: int) -> list[tuple[Logs, int]]:
    """A collective."""
    return session.rendezvous.all_gather("reporting its metrics", (logs, examples))


def mean_logs(came: list[tuple[Logs, int]]) -> Logs:
    """Each value's mean over the ranks, weighted by their examples."""
    came = [(own, count) for own, count in came if count]
    first: Logs = came[0][0]
    mixed = [
        name
        for name, value in first.items()
        if _is_numeric(value) and not all(np.array_equal(own[name], value) for own, _ in came)
    ]
    return first | merge(
        {name: (np.float64(own[name]) * n, n) for name in mixed} for own, n in came
    )


def epoch_logs(session: Session, model: keras.Model, last: Logs, examples: int) -> Logs:
    """A collective, after which every rank's metrics hold all ranks' examples.

    `last` are this rank's own logs of the last step, which may hold values that are no metric's.
    """
    own = pythonify_logs(model.get_metrics_result())
    assign_metrics(model, merge_metrics(session.world, model))
    whole = pythonify_logs(model.get_metrics_result())
    if last.keys() != whole.keys():  # as Keras decides
        same = [name for name in own if name in last and _close(own[name], last[name])]
        whole = last | {name: whole[name] for name in same}
    return mean_logs(gather_logs(session, whole, examples))


def batch_logs(session: Session, model: keras.Model, last: Logs, examples: int) -> Logs:
    """As `epoch_logs`, but the metrics keep this rank's own state, for more steps to add to."""
    own = read_metrics(model)
    logs = epoch_logs(session, model, last, examples)
    assign_metrics(model, own)
    return logs


def is_finite(logs: Logs) -> bool:
    loss = logs.get("loss")
    return not isinstance(loss, float) or math.isfinite(loss)


def _is_numeric(value: Any) -> bool:
    return np.asarray(value).dtype.kind in "iuf"


def _close(first: Any, second: Any) -> bool:
    alike = _is_numeric(second) and np.shape(first) == np.shape(second)
    return alike and np.allclose(first, second, atol=0)
