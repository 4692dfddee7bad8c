"""Ready-made metrics that are no means, and so need the whole split at once."""

import math
from typing import Any

import numpy as np

from ringleader.configs.errors import ApiError
from ringleader.trainer.task import WholeSet


def auc(labels: Any, scores: Any) -> WholeSet:
    """The exact area under the ROC curve for true/false labels. A tie counts as half."""
    return WholeSet(_auc, labels, scores)


def f_scores(labels: Any, predictions: Any, beta: float = 1.0) -> WholeSet:
    """Precision, recall and F-score, from class numbers or from true/false values.

    True/false values may have a column for each class. With several classes, the three are means
    over the classes that occur or are predicted, and `micro_f` pools all decisions.
    The scores are named `<name>_precision`, `<name>_recall`, `<name>_f` and `<name>_micro_f`.
    """
    return WholeSet(lambda truth, guess: _f_scores(truth, guess, beta), labels, predictions)


def _auc(labels: np.ndarray, scores: np.ndarray) -> float:
    _same_shape("auc", labels, scores)
    positive, scores = labels.reshape(-1).astype(bool), scores.reshape(-1)
    negatives = np.sort(scores[~positive])
    if not (positive.any() and negatives.size) or np.isnan(scores).any():
        return math.nan
    beaten = sum(np.searchsorted(negatives, scores[positive], side).sum() for side in _SIDES)
    return float(beaten / 2 / positive.sum() / negatives.size)


_SIDES: tuple[Any, ...] = ("left", "right")


def _f_scores(labels: np.ndarray, predictions: np.ndarray, beta: float) -> dict[str, float]:
    _same_shape("f_scores", labels, predictions)
    if predictions.dtype == bool:
        truth, guess = (x.astype(bool).reshape(len(x), -1) for x in (labels, predictions))
        hits, true, guessed = (x.sum(axis=0) for x in (truth & guess, truth, guess))
    elif labels.dtype.kind in "iu" and predictions.dtype.kind in "iu":
        classes = int(max(labels.max(), predictions.max())) + 1
        counted = (labels[labels == predictions], labels, predictions)
        hits, true, guessed = (np.bincount(x.reshape(-1), minlength=classes) for x in counted)
    else:
        raise ApiError("f_scores takes class numbers, or true/false values such as scores > 0.5")
    present = (true + guessed) > 0

    def mean(counts: np.ndarray, totals: np.ndarray) -> float:
        ratios = np.divide(counts, totals, out=np.zeros(len(counts)), where=totals > 0)
        return float(ratios[present].mean()) if present.any() else math.nan

    weighted, totals = (1 + beta**2) * hits, beta**2 * true + guessed
    scores = {"precision": mean(hits, guessed), "recall": mean(hits, true)}
    scores["f"] = mean(weighted, totals)
    if len(hits) > 1:
        scores["micro_f"] = float(weighted.sum() / totals.sum()) if present.any() else math.nan
    return scores


def _same_shape(metric: str, labels: np.ndarray, other: np.ndarray) -> None:
    if labels.shape != other.shape:
        raise ApiError(
            f"{metric} needs two tensors of one shape, not {labels.shape} and {other.shape}"
        )
