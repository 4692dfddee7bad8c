"""The private names by which Keras reduces a loss to one number."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras.src.losses import loss, losses

# The method of a model that sums what `add_loss` was given.
ADDED_LOSS = "_aggregate_additional_loss"
# The function (values, sample_weight, mask, reduction, dtype) in which a Loss's __call__ ends,
# and the modules that look it up.
REDUCE = "reduce_weighted_values"
REDUCING_MODULES = [module for module in (loss, losses) if hasattr(module, REDUCE)]
# Keras's classes that have a __call__ of their own.
CALLED_LOSSES = {
    kind
    for kind in vars(losses).values()
    if isinstance(kind, type) and issubclass(kind, keras.Loss) and "__call__" in vars(kind)
}


def merged_weights(sample_weight: Any, mask: tf.Tensor | None, dtype: tf.DType) -> tf.Tensor:
    """What `mean_with_sample_weight` divides by the sum of."""
    weights = None if sample_weight is None else keras.ops.convert_to_tensor(sample_weight, dtype)
    return loss.apply_mask(weights, mask, dtype, "mean_with_sample_weight")


def is_built_in(given: keras.Loss) -> bool:
    """Whether Keras's own code computes its values, which then have a row for each example."""
    wraps = type(given).call is losses.LossFunctionWrapper.call
    compute: Callable[..., Any] = given.fn if wraps else type(given).call
    return str(getattr(compute, "__module__", "")).startswith("keras.")
