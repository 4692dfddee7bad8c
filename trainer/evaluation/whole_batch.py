"""Scoring a WholeBatch: its mean over consecutive batches of the training batch's size.

A contrastive loss grows with the number of rows, so every batch has as many. The last is the
split's last rows, and counts for those of them that are new.
"""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from ringleader.configs.errors import ApiError
from ringleader.trainer.tracking.means import Means

Values = Callable[..., dict[str, tf.Tensor]]


class WholeBatchMeans:
    """Is given the split's features in order, and holds at most two batches of them."""

    def __init__(self, values: Callable[[int], Values], rows: int) -> None:
        """`values` gives what `trace_alone` returns for so many rows."""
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
        joined = [joined_rows(parts, "WholeBatch") for parts in zip(*self._held, strict=True)]
        self._held = [[x[-self._new - self._rows :] for x in joined]]
        batch = [tf.constant(x[: self._rows]) for x in self._held[0]]
        # Bad examples may leave a small split with fewer rows than a batch.
        values = self._values(len(batch[0]))(batch, tf.constant(self._batches))
        self._means.add({name: (float(value) * new, new) for name, value in values.items()})
        self._batches += 1


def joined_rows(parts: Sequence[np.ndarray], kind: str) -> np.ndarray:
    if len(shapes := sorted({part.shape[1:] for part in parts})) > 1:
        raise ApiError(
            f"a tensor of a {kind} has rows of shape {list(shapes[0])} in one batch and "
            f"{list(shapes[1])} in another, so scoring cannot join them; reduce it over the axis "
            "that varies, or give that a fixed length"
        )
    return np.concatenate(parts)
