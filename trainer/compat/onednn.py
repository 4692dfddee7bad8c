"""A way round oneDNN's slowest kernel.

For a float32 batch of one, TensorFlow hands oneDNN a convolution's weights in a layout for which
some processors have only the reference kernel. That is hundreds of times slower, and whole images
are scored one at a time. So the one example is convolved as a batch of two.
"""

from functools import wraps
from typing import Any

import tensorflow as tf


def avoid_reference_kernel() -> None:
    """Keras's layers, tf.nn and the gradient of a transposed convolution all call this function."""
    try:
        from tensorflow.python.ops import gen_nn_ops
        from tensorflow.python.util._pywrap_util_port import IsMklEnabled

        convolve = gen_nn_ops.conv2d
    except (ImportError, AttributeError):
        return
    if not IsMklEnabled() or hasattr(convolve, "doubles"):
        return

    @wraps(convolve)
    def conv2d(input: Any, *arguments: Any, **options: Any) -> tf.Tensor:
        if tf.is_tensor(input) and input.dtype == tf.float32 and input.shape[:1] == [1]:
            return convolve(tf.concat([input, input], 0), *arguments, **options)[:1]
        return convolve(input, *arguments, **options)

    conv2d.doubles = True  # type: ignore[attr-defined]
    gen_nn_ops.conv2d = conv2d
