"""Keras's logs and metrics, made the same on every rank."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ringleader.trainer.compat.keras_fit import pythonify_logs
from ringleader.trainer.dropin.session import Session

Logs = dict[str, Any]


def agree(session: Session, logs: Logs, examples: int) -> Logs:
    """Each value's mean over the ranks, weighted by their examples in the last step."""
    came = session.meetings.hold("reporting its metrics", (logs, examples))
    by_rank, weights = zip(*(pair for pair in came if pair[1]), strict=True)
    agreed = {}
    for name, first in by_rank[0].items():
        values = np.array([own[name] for own in by_rank])
        mixed = values.dtype.kind in "iuf" and (values != values[0]).any()
        agreed[name] = np.average(values, 0, weights) if mixed else first
    return {name: float(v) if isinstance(v, np.floating) else v for name, v in agreed.items()}


def conclude(session: Session, model: keras.Model, last: Logs, examples: int) -> Logs:
    """The logs of a whole pass. Every rank's metrics then hold all ranks' examples.

    `last` are this rank's own logs of the last step, which may hold values that are no metric's.
    """
    own = pythonify_logs(model.get_metrics_result())
    variables = model.metrics_variables
    assign(variables, totals(session, variables))
    whole = pythonify_logs(model.get_metrics_result())
    if last.keys() != whole.keys():  # as Keras decides
        same = [name for name in own if name in last and _close(own[name], last[name])]
        whole = last | {name: whole[name] for name in same}
    return agree(session, whole, examples)


def totals(session: Session, variables: Sequence[keras.Variable]) -> list[np.ndarray]:
    """Metric variables joined over the ranks, each as its `aggregation` asks."""
    world, unique = session.world, _once(variables)
    if not unique:
        return []
    weights = {"sum": 1, "mean": 1 / world.size}
    parts = [
        variable.numpy().astype(np.float64).reshape(-1)
        * weights.get(variable.aggregation, world.rank == 0)
        for variable in unique
    ]
    with world.pulse.waiting_for_others(), tf.device("/cpu:0"):
        summed = session.runtime.collectives.sum_group([tf.constant(np.concatenate(parts))])[0]
    return np.split(summed.numpy(), np.cumsum([part.size for part in parts])[:-1])


def deal_out(session: Session, variables: Sequence[keras.Variable], joined: list[Any]) -> None:
    """The inverse of `totals`."""
    world, parts = session.world, []
    if [np.size(total) for total in joined] != [np.prod(v.shape) for v in _once(variables)]:
        return  # the script has other metrics now
    for variable, total in zip(_once(variables), joined, strict=True):
        part = np.array(total, np.float64)
        if variable.aggregation == "sum":
            whole_numbers = (part + world.rank) // world.size
            part = np.where(part % 1 == 0, whole_numbers, part / world.size)
        parts.append(part)
    assign(variables, parts)


def assign(variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(_once(variables), values, strict=True):
        variable.assign(tf.cast(value.reshape(variable.shape), variable.dtype))


def _once(variables: Sequence[keras.Variable]) -> list[keras.Variable]:
    return list({id(variable): variable for variable in variables}.values())


def _close(first: Any, second: Any) -> bool:
    numbers = np.asarray(second).dtype.kind in "iuf" and np.shape(first) == np.shape(second)
    return numbers and np.allclose(first, second, atol=0)
