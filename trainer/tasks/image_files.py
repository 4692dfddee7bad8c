"""The crops that the tasks on unlabelled images train on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ringleader.trainer import Data, UsageError, decode_image
from ringleader.trainer.tasks.image_splits import locate, read_images
from ringleader.trainer.tasks.photographs import photographs

_SAMPLE_CROPS = 8192  # in an epoch


def unlabelled(
    paths: Mapping[str, Path], split: str, crop: int, *, flip: bool, samples: bool
) -> Data | None:
    """Examples `{"image": uint8}`: random square crops to train on, and whole images to score."""
    if samples and not ("data" in paths or split in paths):
        return _sample_crops(crop) if split == "train" else _whole_samples(split)
    if (source := locate(paths, split)) is None:
        return None

    def prepare(example: Any, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        image = decode_image(example["image"])
        if split == "train":
            where, which_way = tf.unstack(tf.random.split(seed))
            image = tf.image.stateless_random_crop(_at_least(image, crop), (crop, crop, 3), where)
            if flip:
                image = tf.image.stateless_random_flip_left_right(image, which_way)
        return {"image": image}

    return read_images(source, classes=()).map(prepare)


def psnr(first: tf.Tensor, second: tf.Tensor, peak: float) -> tf.Tensor:
    """For each pair of images. Equal ones score 200 dB, where infinity would spoil the mean."""
    error = tf.reduce_mean(tf.square((first - second) / peak), axis=[1, 2, 3])
    return -10 * tf.math.log(tf.maximum(error, 1e-20)) / tf.math.log(10.0)


def _at_least(image: tf.Tensor, side: int) -> tf.Tensor:
    """ImageNet has pictures that are smaller than a crop."""
    size = tf.shape(image)[:2]
    short = tf.reduce_min(size)

    def enlarged() -> tf.Tensor:
        return tf.saturate_cast(tf.round(tf.image.resize(image, size * side // short)), tf.uint8)

    return tf.cond(short < side, enlarged, lambda: image)


def _sample_crops(crop: int) -> Data:
    images = photographs("train")
    if crop > (most := min(min(image.shape[:2]) for image in images)):
        raise UsageError(f"params.crop: the sample photographs allow at most {most}, not {crop}")

    def read(index: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        image = images[index % len(images)]
        top, left = (rng.integers(side - crop + 1) for side in image.shape[:2])
        part = np.rot90(image[top : top + crop, left : left + crop], int(rng.integers(4)))
        # So few photographs have too few colours.
        return {"image": part[..., rng.permutation(3)]}

    return Data.from_index(_SAMPLE_CROPS, read)


def _whole_samples(split: str) -> Data | None:
    if not (images := photographs(split)):
        return None
    data = Data.from_index(len(images), lambda index, _: images[index], varying=True)
    return data.map(lambda image, _: {"image": tf.ensure_shape(image, (None, None, 3))})
