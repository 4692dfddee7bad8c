"""Scoring a WholeBatch: its mean over consecutive batches of the training batch's size.

A contrastive loss grows with the number of rows, so every batch has as many. The last is the
split's last rows, and counts for those of them that are new.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.step import graphs
from ringleader.trainer.step.global_batch import compute_whole_batches, whole_batch_features
from ringleader.trainer.step.outputs import CheckedOutput
from ringleader.trainer.tracing import graph
from ringleader.trainer.tracking.means import Means

# From the features of some rows and the batch's number, to each WholeBatch's value.
Values = Callable[[list[np.ndarray], tf.Tensor], dict[str, tf.Tensor]]


def trace_values(
    output: Callable[[Nest], CheckedOutput],
    reseed: Callable[[tf.Tensor], None],
    batch: Nest,
    checked: CheckedOutput,
    rows: int,
) -> Values:
    """The functions exist only inside a trace of the task. `batch` is a spec for that trace."""
    own = whole_batch_features(checked)
    specs = [tf.TensorSpec([rows, *x.shape[1:]], x.dtype) for x in own], tf.TensorSpec([], tf.int32)

    def with_the_model(batch: Nest, joined: list[tf.Tensor], number: tf.Tensor) -> list[tf.Tensor]:
        traced = output(batch)
        reseed(number)
        features = (tensor.ref() for tensor in whole_batch_features(traced))
        found = compute_whole_batches(traced, dict(zip(features, joined, strict=True)), batch)
        return list(found.values())

    pruned = graphs.Pruned(graph(with_the_model).get_concrete_function(batch, *specs))

    def alone(joined: list[tf.Tensor], number: tf.Tensor) -> dict[str, tf.Tensor]:
        blank = tf.nest.map_structure(lambda x: tf.zeros([n or 1 for n in x.shape], x.dtype), batch)
        with graphs.undone(pruned.written):  # scoring adds nothing to a queue
            return dict(zip(checked.whole_batches, pruned(blank, joined, number), strict=True))

    values: Values = graph(alone).get_concrete_function(*specs)
    return values


class WholeBatchMeans:
    """Is given the split's features in order, and holds at most two batches of them."""

    def __init__(self, values: Values, rows: int) -> None:
        self._values, self._rows = values, rows
        self._held: list[list[np.ndarray]] = []
        self._new = self._batches = 0
        self._means = Means()

    def add(self, features: list[np.ndarray]) -> None:
        self._held.append(features)
        self._new += len(features[0])
        while self._new >= self._rows:
            self._score(self._rows)

    def result(self) -> dict[str, float]:
        if self._new:
            self._score(self._new)
        return self._means.result()

    def _score(self, new: int) -> None:
        self._new -= new
        joined = [np.concatenate(parts) for parts in zip(*self._held, strict=True)]
        self._held = [[x[-self._new - self._rows :] for x in joined]]
        batch = [tf.constant(x[: self._rows]) for x in self._held[0]]
        values = self._values(batch, tf.constant(self._batches))
        self._means.add({name: (float(value) * new, new) for name, value in values.items()})
        self._batches += 1
