"""Scaling one image, to the bit as `tf.image.resize` and rounding would, in less time."""

import tensorflow as tf

_NO_FRACTION = 2.0**23  # from here on a float32 is whole, and its low bits are the number


def resized(image: tf.Tensor, size: tuple[int, int], antialias: bool) -> tf.Tensor:
    """Bilinear, and of the image's own type."""
    (height, width), channels = size, image.shape[-1]
    if not antialias:  # only floats have a vectorised kernel
        return _rounded(tf.image.resize(tf.cast(image, tf.float32), size), image.dtype)
    # TensorFlow's kernel is quick only for many channels, so each axis is scaled as whole rows.
    shape = tf.shape(image)
    # As integers, since for floats oneDNN would compile a kernel for every new shape.
    short = tf.bitcast(_with_rows(image, shape[0], height), tf.int32)
    on_side = tf.bitcast(tf.transpose(short), tf.float32)
    turned = _rounded(_with_rows(on_side, shape[1], width), image.dtype)
    upright = tf.transpose(tf.reshape(turned, [width * channels, height]))
    return tf.reshape(upright, [height, width, channels])


def _with_rows(values: tf.Tensor, rows: tf.Tensor, wanted: int) -> tf.Tensor:
    """Each row is one pixel of a single line, which the kernel does not spread over threads."""
    scaled = tf.raw_ops.ScaleAndTranslate(
        images=tf.reshape(values, [1, 1, rows, -1]),
        size=[1, wanted],
        scale=tf.stack([1.0, wanted / tf.cast(rows, tf.float32)]),
        translation=[0.0, 0.0],
        kernel_type="triangle",
        antialias=True,
    )
    return tf.reshape(scaled, [wanted, -1])


def _rounded(values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """They are means of values of that type, so none is out of its range."""
    if dtype.is_floating:
        return values
    return tf.cast(tf.bitcast(values + _NO_FRACTION, tf.int32), dtype)
