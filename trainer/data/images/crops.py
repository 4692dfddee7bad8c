"""Which part of an image `decode_image` decodes."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ringleader.configs.errors import ApiError

# From an image's height and width to the part's top, left, height and width.
Crop = Callable[[tf.Tensor, tf.Tensor], Any]


def random_crop(
    seed: tf.Tensor,
    area: tuple[float, float] = (0.08, 1.0),
    aspect_ratio: tuple[float, float] = (3 / 4, 4 / 3),
) -> Crop:
    """The random resized crop of Inception and ResNet, for `decode_image`.

    `area` is the range of its share of the image, and `aspect_ratio` that of its width over its
    height. It is the whole image if no such crop fits.
    """

    def window(height: tf.Tensor, width: tf.Tensor) -> Any:
        start, size, _ = tf.image.stateless_sample_distorted_bounding_box(
            tf.stack([height, width, 3]),
            tf.zeros([0, 0, 4]),
            seed,
            min_object_covered=0,
            aspect_ratio_range=aspect_ratio,
            area_range=area,
            use_image_if_no_bounding_boxes=True,
        )
        return tf.concat([start[:2], size[:2]], 0)

    return window


def central_crop(fraction: float = 1.0) -> Crop:
    """A centre crop for `decode_image`: a square of this fraction of the image's short side."""
    if not 0 < fraction <= 1:
        raise ApiError(f"central_crop takes a fraction above 0 and up to 1, not {fraction!r}")

    def window(height: tf.Tensor, width: tf.Tensor) -> Any:
        side = tf.cast(tf.minimum(height, width), tf.float32) * fraction
        return _middle(tf.stack([height, width]), tf.stack([side, side]))

    return window


def proportional_crop(size: tuple[int, int]) -> Crop:
    """The largest middle part that has the proportions of `size`."""

    def window(height: tf.Tensor, width: tf.Tensor) -> Any:
        shape, wanted = tf.stack([height, width]), tf.constant(size, tf.float32)
        return _middle(shape, wanted * tf.reduce_min(tf.cast(shape, tf.float32) / wanted))

    return window


def _middle(shape: tf.Tensor, sides: tf.Tensor) -> tf.Tensor:
    part = tf.cast(tf.maximum(tf.round(sides), 1), tf.int32)
    return tf.concat([(shape - part) // 2, part], 0)
