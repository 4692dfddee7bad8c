"""MS-SSIM (Wang, Simoncelli and Bovik, 2003) for images of any size.

TensorFlow's own needs 161 pixels each way, which the published crops do not have.
"""

import tensorflow as tf

_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
_WINDOW, _SIGMA = 11, 1.5
_C1, _C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2


def ms_ssim(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """For each pair of float images from 0 to 255."""
    result = 1.0
    for scale, weight in enumerate(_WEIGHTS, 1):
        moments = [first, second, first * first + second * second, first * second]
        one, other, squares, products = tf.split(_blur(tf.concat(moments, 3)), 4, 3)
        apart, together = one * one + other * other, 2 * one * other
        likeness = (2 * products - together + _C2) / (squares - apart + _C2)
        if scale == len(_WEIGHTS):
            likeness *= (together + _C1) / (apart + _C1)
        else:
            first, second = _halve(first), _halve(second)
        # A negative mean has no real power, and zero no finite gradient.
        result *= tf.maximum(tf.reduce_mean(likeness, axis=[1, 2, 3]), 1e-6) ** weight
    return result


def _blur(images: tf.Tensor) -> tf.Tensor:
    """The window shrinks to fit, and its sigma with it.

    In float64: a GPU may convolve float32 with the 10 bits of TF32, and a variance is the small
    difference of two blurred squares.
    """
    dtype, images = images.dtype, tf.cast(images, tf.float64)
    size = tf.minimum(tf.reduce_min(tf.shape(images)[1:3]), _WINDOW)
    length = tf.cast(size, tf.float64)
    offsets = (tf.range(length) - (length - 1) / 2) / (_SIGMA * length / _WINDOW)
    channels = images.shape[3]
    taps = tf.tile(tf.nn.softmax(-(offsets**2) / 2)[:, None], [1, channels])
    for shape in ([size, 1, channels, 1], [1, size, channels, 1]):
        images = tf.nn.depthwise_conv2d(images, tf.reshape(taps, shape), [1] * 4, "VALID")
    return tf.cast(images, dtype)


def _halve(images: tf.Tensor) -> tf.Tensor:
    return tf.nn.avg_pool2d(images, 2, 2, "SAME")
