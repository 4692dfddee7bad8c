"""Keras's logs and metrics as sums and counts, which make them the same on every rank."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ringleader.trainer.compat.keras_fit import pythonify_logs
from ringleader.trainer.distributed.world import World
from ringleader.trainer.keras_adapter.session import Session
from ringleader.trainer.tracking.means import merge

Logs = dict[str, Any]


def mean_logs(session: Session, logs: Logs, examples: int) -> Logs:
    """A collective: each value's mean over the ranks, weighted by their examples."""
    came = session.rendezvous.all_gather("reporting its metrics", (logs, examples))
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
    for variable, total in zip(_variables(model), merge_metrics(session.world, model), strict=True):
        _assign(variable, total)
    whole = pythonify_logs(model.get_metrics_result())
    if last.keys() != whole.keys():  # as Keras decides
        same = [name for name in own if name in last and _close(own[name], last[name])]
        whole = last | {name: whole[name] for name in same}
    return mean_logs(session, whole, examples)


def merge_metrics(world: World, model: keras.Model) -> list[np.ndarray]:
    """A collective: the metric variables joined over the ranks, as their `aggregation` asks."""
    sums, once = {}, world.rank == 0
    for number, variable in enumerate(_variables(model)):
        adds = once or variable.aggregation in ("sum", "mean")
        value = variable.numpy().reshape(-1) if adds else 0
        sums[str(number)] = (value, once or variable.aggregation == "mean")
    return world.broadcast(list(merge(world.gather(sums)).values()))


def split_metrics(world: World, model: keras.Model, merged: list[Any]) -> None:
    """The inverse of `merge_metrics`."""
    variables = _variables(model)
    if [np.size(total) for total in merged] != [np.prod(v.shape) for v in variables]:
        return  # the script has other metrics now
    for variable, total in zip(variables, merged, strict=True):
        part = np.array(total, np.float64)
        if variable.aggregation == "sum":
            whole_numbers = (part + world.rank) // world.size
            part = np.where(part % 1 == 0, whole_numbers, part / world.size)
        _assign(variable, part)


def _variables(model: keras.Model) -> list[keras.Variable]:
    return list({id(variable): variable for variable in model.metrics_variables}.values())


def _assign(variable: keras.Variable, value: np.ndarray) -> None:
    variable.assign(tf.cast(value.reshape(variable.shape), variable.dtype))


def _is_numeric(value: Any) -> bool:
    return np.asarray(value).dtype.kind in "iuf"


def _close(first: Any, second: Any) -> bool:
    alike = _is_numeric(second) and np.shape(first) == np.shape(second)
    return alike and np.allclose(first, second, atol=0)
