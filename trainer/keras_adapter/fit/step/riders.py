"""What a training step sums over the ranks besides its gradients, if possible in their message."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ringleader.trainer.keras_adapter.averaging import Averager


class Riders:
    """Those of one run, or one trace, of the step: its logs, and a vector that is made of them."""

    def __init__(self, averager: Averager, vector: Callable[[Any], tf.Tensor]) -> None:
        self.means: dict[str, tf.Tensor] | None = None  # of the logs, if all are floating scalars
        self.summed: tf.Tensor | None = None  # the vector's sum
        self._averager = averager
        self._vector = vector

    def outgoing(self, logs: Any) -> list[tf.Tensor]:
        vector, values = self._vector(logs), [logs[name] for name in _averaged(logs)]
        if not values:
            return [vector]
        widest = tf.float64 if any(x.dtype == tf.float64 for x in values) else tf.float32
        return [vector, self._averager.weighted(tf.stack([tf.cast(x, widest) for x in values]))]

    def receive(self, logs: Any, sums: Sequence[tf.Tensor]) -> None:
        self.summed, names = sums[0], _averaged(logs)
        if names:
            means = zip(names, tf.unstack(sums[1], len(names)), strict=True)
            self.means = {name: tf.cast(mean, logs[name].dtype) for name, mean in means}

    def send_alone(self, logs: Any) -> None:
        """A collective."""
        self.receive(logs, self._averager.sums(self.outgoing(logs)))


def _averaged(logs: Any) -> list[str]:
    """Sorted, since each rank may list them in an order of its own."""
    scalars = isinstance(logs, dict) and all(map(_is_floating_scalar, logs.values()))
    return sorted(logs) if scalars else []


def _is_floating_scalar(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and value.dtype.is_floating and value.shape.rank == 0
