"""Steps to a target against the batch size B: steps = S_min * (1 + B_crit / B).

The model is that of McCandlish, Kaplan, Amodei et al., "An Empirical Model of Large-Batch
Training" (2018). Everything here is in logarithms, so that each batch size's relative error counts
alike. A first axis holds the estimate, and after it the draws that give its interval.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

CONFIDENCE = 0.9
_DRAWS = 4000
_BEYOND = 1000  # how far past the batch sizes B_crit is sought, as a factor
_CANDIDATES = 2001


def mean_and_draws(samples: Array, stream: int) -> Array:
    """The mean of the rows, and draws from its multivariate Student's t distribution.

    Resampling three rows would give far too narrow an interval. These draws give a mean its exact
    t interval, and keep what the columns of a row share, such as a seed's first weights.
    """
    count, mean = len(samples), samples.mean(0)
    if count == 1:
        return np.tile(mean, (1 + _DRAWS, 1))
    generator = np.random.default_rng(stream)
    weights = generator.standard_normal((_DRAWS, count))
    weights /= np.sqrt(count * generator.chisquare(count - 1, (_DRAWS, 1)))
    return np.vstack([mean, mean + weights @ (samples - mean)])


def interval(logs: Array) -> tuple[float, float]:
    low, high = np.quantile(logs[1:], [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(np.exp(low)), float(np.exp(high))


@dataclass(frozen=True)
class Curve:
    log_fewest_steps: Array
    log_critical_batch: Array

    def log_steps(self, batch_size: float) -> Array:
        return self.log_fewest_steps + np.log1p(np.exp(self.log_critical_batch) / batch_size)


def fit(batch_sizes: Array, log_steps: Array) -> Curve:
    """Least squares for each row. Given B_crit, S_min is a mean, so only B_crit is searched."""
    critical = np.geomspace(batch_sizes.min() / _BEYOND, batch_sizes.max() * _BEYOND, _CANDIDATES)
    shapes = np.log1p(critical[:, None] / batch_sizes)
    centred = shapes - shapes.mean(1, keepdims=True)
    best = np.argmin(np.square(centred).sum(1) - 2 * log_steps @ centred.T, axis=1)
    return Curve((log_steps - shapes[best]).mean(1), np.log(critical[best]))


def left_out_error(batch_sizes: Array, log_steps: Array, place: int) -> float:
    """By what share a fit to the other batch sizes overestimates the steps at this one."""
    curve = fit(np.delete(batch_sizes, place), np.delete(log_steps, place)[None])
    return float(np.expm1(curve.log_steps(batch_sizes[place])[0] - log_steps[place]))
