"""Ways round TensorFlow's poor choices among oneDNN's kernels."""

from functools import wraps
from typing import Any

import tensorflow as tf


def apart_from_loops() -> dict[str, bool]:
    """Attributes with which, on a CPU, a function is not inlined into the loop that calls it.

    A max pool's gradient gets oneDNN's kernel only if TensorFlow's rewrite has met the pool first.
    In a loop's cyclic graph, that order depends on addresses in memory. The kernel that would run
    in its place gives a 3-D pool's whole gradient to every value within 1e-5 of the maximum.
    """
    return {} if tf.config.list_logical_devices("GPU") else {"_noinline": True}


def avoid_reference_kernel() -> None:
    """Convolve a float32 batch of one as a batch of two.

    For one example, TensorFlow hands oneDNN the weights in a layout for which some processors have
    only the reference kernel. That is hundreds of times slower, and whole images are scored one at
    a time. Keras's layers, tf.nn and a transposed convolution's gradient all call this function.
    """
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
