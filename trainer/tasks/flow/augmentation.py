"""A random view of two frames, with the flow that is true for that view."""

from typing import Any

import tensorflow as tf

from ringleader.trainer.tasks.flow.matching import extent

_CHANGE = 0.05  # the most that frame 2 is moved, as a share of the crop, and that both are zoomed


def random_view(example: Any, seed: tf.Tensor, crop: tuple[int, int], augment: bool) -> Any:
    """A crop. `augment` adds two flips, a shift of frame 2 and a zoom, each half of the time.

    Where the view leaves the frames, their edge is repeated and the flow is unknown.
    """
    # Every pair here is (y, x).
    corner, flip, move, scale, chance = tf.unstack(tf.random.stateless_uniform((5, 2), seed))
    size = tf.constant(crop, tf.float32)
    sign, shift, zoom = tf.ones(2), tf.zeros(2), tf.ones(())
    if augment:
        sign = tf.where(flip < 0.5, -sign, sign)
        shift = tf.where(chance[0] < 0.5, tf.round((2 * move - 1) * _CHANGE * size), shift)
        zoom = tf.where(chance[1] < 0.5, 1 + (2 * scale[0] - 1) * _CHANGE, zoom)

    last = tf.cast(tf.stack(extent(example["first"])), tf.float32) - 1
    span = (size - 1) / zoom
    start = tf.floor(corner * (tf.floor(last - span) + 1)) + tf.where(sign < 0, span, 0.0)
    step = sign / zoom
    rows, columns = (start[i] + step[i] * tf.range(crop[i], dtype=tf.float32) for i in (0, 1))
    moved = shift * step

    flow = _resample(example["flow"], rows, columns) * (sign * zoom)[::-1] + shift[::-1]
    inside = _within(rows, last[0])[:, None] & _within(columns, last[1])
    second = _resample(example["second"], rows - moved[0], columns - moved[1])
    return {
        "first": tf.cast(tf.round(_resample(example["first"], rows, columns)), tf.uint8),
        "second": tf.cast(tf.round(second), tf.uint8),
        "flow": tf.where(inside[..., None], flow, float("nan")),
    }


def _within(places: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
    return (places > -0.5) & (places < last + 0.5)


def _resample(image: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """Bilinear. A NaN spreads to the samples that it has a share in, and to no others."""
    for axis, places in enumerate([rows, columns]):
        places = tf.clip_by_value(places, 0.0, tf.cast(tf.shape(image)[axis] - 1, tf.float32))
        before, after = (
            tf.cast(tf.gather(image, tf.cast(pixels, tf.int32), axis=axis), tf.float32)
            for pixels in (tf.floor(places), tf.math.ceil(places))
        )
        share = tf.reshape(places - tf.floor(places), [(-1, 1, 1), (1, -1, 1)][axis])
        image = before + (after - before) * share
    return image
