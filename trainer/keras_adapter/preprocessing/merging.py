"""From what a layer has learned of each rank's data, what it would have learned of all."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ringleader.trainer.compat.autograph import unconverted
from ringleader.trainer.compat.keras_preprocessing import TokenCounts, quantile_summary


class Moments(NamedTuple):
    values: int
    mean: np.ndarray
    variance: np.ndarray


class Quantiles(NamedTuple):
    summary: np.ndarray
    batches: list[np.ndarray] | None  # that it sums up, if they were kept


def merge_moments(parts: Sequence[Moments]) -> Moments | None:
    """None if the ranks have read different features."""
    if len({part.mean.shape for part in parts}) > 1:
        return None
    parts = [part for part in parts if part.values] or parts[:1]
    weights = [part.values or 1 for part in parts]
    means = np.array([part.mean for part in parts], np.float64)
    mean = np.average(means, 0, weights)
    variances = np.array([part.variance for part in parts]) + (means - mean) ** 2
    return Moments(sum(part.values for part in parts), mean, np.average(variances, 0, weights))


def merge_counts(parts: Sequence[TokenCounts]) -> TokenCounts:
    tokens = sorted({token for part in parts for token in part.tokens})
    index = {token: number for number, token in enumerate(tokens)}
    occurrences, documents_with = np.zeros((2, len(tokens)), np.int64)
    for part in parts:
        places = [index[token] for token in part.tokens]
        occurrences[places] += part.occurrences
        if part.documents_with is not None:
            documents_with[places] += part.documents_with
    if parts[0].documents_with is None:
        return TokenCounts(tokens, occurrences)
    return TokenCounts(tokens, occurrences, documents_with, sum(part.documents for part in parts))


def merge_quantiles(discretization: Any, parts: Sequence[Quantiles]) -> np.ndarray:
    """Keras's estimate depends on the batches, so only the joined batches give the very same."""
    kept = [part.batches for part in parts if part.batches is not None]
    if len(kept) < len(parts):
        joined = np.concatenate([part.summary for part in parts], 1)
        return joined[:, np.argsort(joined[0], kind="stable")]
    discretization.reset_state()
    for batches in zip_longest(*kept, fillvalue=np.zeros(0, np.float32)):
        discretization.update_state(np.concatenate(batches))
    return quantile_summary(discretization)


def counting(data: Any) -> tuple[Any, Callable[[], int]]:
    """The same input for `adapt`, and how many values have been read from it."""
    if isinstance(data, tf.data.Dataset):
        return _counting_dataset(data)
    sizes: dict[int, int] = {}
    if isinstance(data, keras.utils.PyDataset):
        data = _CountingBatches(data, sizes)
    elif isinstance(data, np.ndarray) or tf.is_tensor(data):
        sizes[0] = _size(data)
    elif isinstance(data, Iterable):
        data = _counting_iterator(data, sizes)
    return data, lambda: sum(sizes.values())


def _counting_dataset(dataset: Any) -> tuple[Any, Callable[[], int]]:
    with tf.device("/cpu:0"):
        total = tf.Variable(0, dtype=tf.int64, trainable=False)

    def count(*parts: Any) -> Any:
        total.assign_add(tf.size(tf.nest.flatten(parts)[0], tf.int64))
        return parts if type(dataset.element_spec) is tuple else parts[0]

    return dataset.map(unconverted(count)), lambda: int(total.numpy())


def _counting_iterator(batches: Iterable[Any], sizes: dict[int, int]) -> Iterator[Any]:
    for index, batch in enumerate(batches):
        sizes[index] = _size(batch)
        yield batch


class _CountingBatches(keras.utils.PyDataset):
    def __init__(self, batches: Any, sizes: dict[int, int]) -> None:
        super().__init__()
        self._batches, self._sizes = batches, sizes

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> Any:
        batch = self._batches[index]
        self._sizes[index] = _size(batch)
        return batch


def _size(batch: Any) -> int:
    """Of its inputs, if it has labels too."""
    return int(np.prod(np.shape(batch[0] if isinstance(batch, tuple | list) else batch)))
