"""Flow as colour, on the Middlebury wheel: the hue is the direction, and white is no motion."""

import numpy as np
import tensorflow as tf

# Red, yellow, green, cyan, blue, magenta and red again, spaced as the eye tells them apart.
_CORNERS = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 0, 1], [1, 0, 1], [1, 0, 0]])
_PLACES = np.cumsum([0, 15, 6, 4, 11, 13, 6]) / 55
_DEGREES = 360


def colour_wheel(flow: tf.Tensor, full: tf.Tensor) -> tf.Tensor:
    """RGB from 0 to 1, at full strength from a motion of `full`. Unknown flow is black."""
    known = tf.reduce_all(tf.math.is_finite(flow), axis=-1, keepdims=True)
    flow = tf.where(known, flow, 0.0)
    turns = np.arange(_DEGREES) / _DEGREES
    wheel = np.stack([np.interp(turns, _PLACES, channel) for channel in _CORNERS.T], axis=1)
    degrees = tf.round(tf.atan2(flow[..., 1], flow[..., 0]) * (_DEGREES / 2 / np.pi))
    hue = tf.gather(wheel.astype(np.float32), tf.cast(degrees, tf.int32) % _DEGREES)
    strength = tf.minimum(tf.math.divide_no_nan(tf.norm(flow, axis=-1, keepdims=True), full), 1.0)
    return tf.where(known, 1 - strength * (1 - hue), 0.0)
