"""Comparing two frames. A flow is (u, v): pixels to the right and down, from frame 1 to frame 2."""

from typing import Any

import tensorflow as tf


def extent(images: tf.Tensor) -> tuple[Any, Any]:
    """Height and width: numbers where tracing knows them, and otherwise tensors."""
    return images.shape[-3] or tf.shape(images)[-3], images.shape[-2] or tf.shape(images)[-2]


def pad_to(images: tf.Tensor, multiple: int) -> tf.Tensor:
    """With zeros at the bottom and the right."""
    height, width = extent(images)
    return tf.pad(images, [(0, 0), (0, -height % multiple), (0, -width % multiple), (0, 0)])


def warp(images: tf.Tensor, flow: tf.Tensor) -> tf.Tensor:
    """Bilinear samples at (x + u, y + v). Beyond the edges, the nearest pixel."""
    height, width = extent(images)
    flow = tf.cast(flow, tf.float32)  # half precision cannot hold a place in a wide image
    x = tf.cast(tf.range(width), tf.float32) + flow[..., 0]
    y = tf.cast(tf.range(height), tf.float32)[:, None] + flow[..., 1]
    (left, right, across), (top, bottom, down) = _neighbours(x, width), _neighbours(y, height)
    starts = tf.range(tf.shape(images)[0])[:, None, None] * height * width
    corners = tf.stack([starts + row * width + x for row in (top, bottom) for x in (left, right)])
    pixels = tf.reshape(images, (-1, images.shape[-1]))
    a, b, c, d = tf.unstack(tf.gather_nd(pixels, corners[..., None]))
    across, down = (tf.cast(share[..., None], images.dtype) for share in (across, down))
    upper, lower = a + (b - a) * across, c + (d - c) * across
    return tf.ensure_shape(upper + (lower - upper) * down, images.shape)


def cost_volume(first: tf.Tensor, second: tf.Tensor, reach: int) -> tf.Tensor:
    """The channel mean of `first` times `second` at each offset within ±reach, in row order."""
    (height, width), offsets = extent(first), range(2 * reach + 1)
    padded = tf.pad(second, [(0, 0), (reach, reach), (reach, reach), (0, 0)])
    # Whole rows of offsets at once keep the graph small: 18 slices for 81 offsets.
    shifted = tf.stack([padded[:, :, x : x + width] for x in offsets], axis=3)
    first = first[:, :, :, None]
    return tf.concat([tf.reduce_mean(first * shifted[:, y : y + height], 4) for y in offsets], 3)


def _neighbours(places: tf.Tensor, size: Any) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The pixels before and after each place on an axis, and the share of the one after."""
    places = tf.clip_by_value(places, 0.0, tf.cast(size - 1, tf.float32))
    before = tf.floor(places)
    # Clipped again, since a NaN must reach the trainer's finite check and not fail as an index.
    pixels = tf.cast(tf.stack([before, before + 1]), tf.int32)
    return *tf.unstack(tf.clip_by_value(pixels, 0, size - 1)), places - before
