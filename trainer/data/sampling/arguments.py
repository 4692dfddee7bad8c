"""Checking the numbers that a task gives to Data's sampling methods."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ringleader.configs.errors import ApiError
from ringleader.trainer.data.order import Positions


def checked_weights(given: ArrayLike, count: int, method: str, each: str) -> np.ndarray:
    weights = _one_for_each(given, count, method, "weight", each)
    if not weights.any():
        raise ApiError(f"the weights of Data.{method} are all zero, so nothing could be drawn")
    return weights


def bucket_numbers(lengths: ArrayLike, boundaries: ArrayLike, count: int) -> Positions:
    """As in tf.data's bucket_by_sequence_length, a boundary is the first length of a bucket."""
    edges = _numbers(boundaries)
    if edges is None or edges.ndim != 1 or not (np.diff(edges, prepend=-np.inf) > 0).all():
        raise ApiError(
            "the boundaries of Data.bucketed must be a list of rising numbers, such as "
            f"[17, 33, 65], not {boundaries!r}"
        )
    checked = _one_for_each(lengths, count, "bucketed", "length", "item")
    return np.searchsorted(edges, checked, "right").astype(np.int64)


def balancing_weights(given: ArrayLike, count: int) -> np.ndarray:
    """One over the size of each item's class."""
    labels = np.asarray(given)
    if labels.shape[:1] != (count,):
        raise ApiError(
            f"Data.balanced needs one label for each of the {count:,} items, but has "
            f"{_found(given)}"
        )
    rows = labels.reshape(count, -1)
    if rows.shape[1] == 1:
        labels = rows[:, 0]
    elif labels.ndim == 2 and np.isin(rows, (0, 1)).all() and (rows.sum(1) == 1).all():
        labels = rows.argmax(1)
    else:
        raise ApiError(
            f"Data.balanced needs one class for each item, but a label has {rows.shape[1]} values "
            "and is not one-hot; use Data.weighted"
        )
    if labels.dtype.kind == "f" and (odd := np.flatnonzero(labels != labels.round())).size:
        raise ApiError(
            f"Data.balanced needs classes, but the label of item {odd[0]} is {labels[odd[0]]:g}; "
            "pass it a class for each item, or use Data.weighted"
        )
    if labels.dtype == object:  # as from pandas, which has None or NaN for an empty cell
        lacking = (row for row, label in enumerate(labels) if label is None or label != label)
        if (row := next(lacking, None)) is not None:
            raise ApiError(f"Data.balanced needs classes, but item {row} has no label")
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return np.asarray(1 / sizes[classes])


def _one_for_each(given: ArrayLike, count: int, method: str, noun: str, each: str) -> np.ndarray:
    values = _numbers(given)
    if values is None or values.shape != (count,):
        raise ApiError(
            f"Data.{method} needs a number as the {noun} of each of its {count:,} {each}s, but has "
            f"{_found(given)}"
        )
    if (odd := np.flatnonzero(~np.isfinite(values) | (values < 0))).size:
        raise ApiError(
            f"Data.{method}: the {noun} of {each} {odd[0]} is {values[odd[0]]:g}, but must be "
            "finite and not negative"
        )
    return values


def _numbers(given: Any) -> np.ndarray | None:
    try:
        array = np.asarray(given)
        return array.astype(np.float64) if array.dtype.kind in "biufO" else None
    except (TypeError, ValueError):
        return None


def _found(given: Any) -> str:
    try:
        shape = np.shape(given)
    except ValueError:
        return "rows of several lengths"
    if not shape:
        return f"a {type(given).__name__}"
    text = " texts" if np.asarray(given).dtype.kind in "SU" else ""
    return f"{shape[0]:,}{text}" if len(shape) == 1 else f"an array of shape {shape}"
