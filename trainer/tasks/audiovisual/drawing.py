"""Clips as pictures. Every function returns (examples, height, width, 3), from 0 to 1."""

import numpy as np
import tensorflow as tf

from ringleader.trainer.tasks.audiovisual.backbone import adaptive_max_pool

_FRAMES, _SIDE = 12, 32
_WIDTH = _FRAMES * _SIDE
_RED, _GREEN = (1.0, 0.25, 0.2), (0.2, 0.9, 0.3)


def film(video: tf.Tensor) -> tf.Tensor:
    """Evenly spaced frames, side by side."""
    chosen = ((np.arange(_FRAMES) + 0.5) * video.shape[1] / _FRAMES).astype(np.int32)
    row = tf.concat(tf.unstack(tf.gather(video, chosen, axis=1), axis=1), axis=2)
    return tf.image.resize(row, (_SIDE, _WIDTH), "area") / 255


def waveform(sound: tf.Tensor, belief: tf.Tensor) -> tf.Tensor:
    """As wide as `film`. A `belief` for each time step colours it from red (0) to green (1)."""
    peaks = adaptive_max_pool(tf.reduce_max(tf.abs(sound), axis=2), _WIDTH)
    peaks = tf.math.divide_no_nan(peaks, tf.reduce_max(peaks, axis=1, keepdims=True))
    heights = np.abs(np.linspace(-1.15, 1.15, _SIDE, dtype=np.float32))
    inside = tf.cast(heights[:, None] <= peaks[:, None] + 0.04, tf.float32)[..., None]
    return inside * _colours(tf.image.resize(belief[:, None, :, None], (1, _WIDTH)))


def heat_map(video: tf.Tensor, belief: tf.Tensor) -> tf.Tensor:
    """The middle frame, tinted by a `belief` of shape (examples, time, height, width)."""
    frame = tf.cast(video[:, video.shape[1] // 2], tf.float32) / 255
    there = tf.image.resize(belief[:, belief.shape[1] // 2, :, :, None], frame.shape[1:3])
    return 0.7 * frame + 0.3 * _colours(there)


def _colours(belief: tf.Tensor) -> tf.Tensor:
    return belief * _GREEN + (1 - belief) * _RED
