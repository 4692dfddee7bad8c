"""Image restoration with a plain CNN, after Koziarski's dnoise."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import keras
import tensorflow as tf
from PIL import Image
from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from ringleader.trainer import Data, Output, Task, UsageError
from ringleader.trainer.tasks.image_files import psnr, unlabelled

Noise = Literal["gaussian", "uniform", "salt_and_pepper", "mixed"]
Level = Annotated[float, Field(ge=0, le=1)]

# A split may name its own noise, as in test-0.2 or test-uniform-0.2.
_SPLIT = re.compile(rf"(.+?)(?:-({'|'.join(get_args(Noise))}))?(?:-(\d+(?:\.\d+)?))?")


class Denoise(Task):
    """A tanh CNN for each colour, with 872,067 parameters in all at the default size.

    Training takes random crops and new noise every time; evaluation takes whole images and always
    the same noise. A split's name may end in a kind of noise, a level or both, as in
    `test-salt_and_pepper-0.2`; `test-0` adds none.

    It scores `psnr`, `noisy_psnr` and their difference, `psnr_gain`, and draws `reference`,
    `distorted` and `cleaned`. `predict` writes PNGs.

    Differences from the original: each image's PSNR is averaged, where that pools the batch. Its
    motion blur, STL-10 reader and classifier are left out.
    """

    class Params(Task.Params):
        """Hyperparameters.

        Attributes:
            noise: `uniform` adds from 0 to the level, `salt_and_pepper` strikes that share of the
                values, and `mixed` draws one of the three kinds for each image.
            level: For pixels from 0 to 1. `[low, high]` draws one for each image.
            crop: The side of a training crop.
            width: Channels of the hidden layers.
            depth: The number of hidden layers.
            kernel: The side of their kernels.
            per_channel: A network for each colour. Otherwise one network sees all three.
            init_std: Of the kernels; null is Glorot's initialisation.
            clip_loss: Clip the output before the loss, so pixels out of range get no gradient.
            samples: For a split without a path, use eleven photographs from scikit-image: seven to
                train on, turned and with their colours swapped, two to validate and two to test.
        """

        noise: Noise = "gaussian"
        level: list[Level] = Field([0.1], min_length=1, max_length=2)
        crop: PositiveInt = 64
        width: PositiveInt = 48
        depth: PositiveInt = 6
        kernel: PositiveInt = 5
        per_channel: bool = True
        init_std: PositiveFloat | None = 0.01
        clip_loss: bool = True
        samples: bool = False

        @field_validator("level", mode="before")
        @classmethod
        def _one_level_needs_no_list(cls, value: object) -> object:
            return value if isinstance(value, list) else [value]

    def build(self) -> None:
        noisy = keras.Input((None, None, 3))
        parts = keras.ops.split(noisy, 3, axis=3) if self.params.per_channel else [noisy]
        cleaned = [self._network(part) for part in parts]
        self.model = keras.Model(noisy, keras.ops.concatenate(cleaned, axis=3))

    def data(self, split: str) -> Data | None:
        params, named = self.params, _SPLIT.fullmatch(split)
        assert named is not None
        base, noise = named[1], named[2] or params.noise
        levels = [float(named[3])] if named[3] else params.level
        if max(levels) > 1:
            raise UsageError(f"the split {split} asks for a noise level above 1; try {base}-0.2")

        def pair(example: Any, seed: tf.Tensor) -> dict[str, tf.Tensor]:
            reference = tf.cast(example["image"], tf.float32) / 255
            noisy = distort(reference, noise, min(levels), max(levels), seed)
            return {"reference": reference, "noisy": noisy}

        images = unlabelled(self.paths, base, params.crop, flip=False, samples=params.samples)
        return None if images is None else images.map(pair)

    def loss(self, batch: Any, training: bool) -> Output:
        reference, raw = batch["reference"], self.model(batch["noisy"], training=training)
        cleaned = tf.clip_by_value(raw, 0, 1)
        error = (cleaned if self.params.clip_loss else raw) - reference
        after, before = psnr(reference, cleaned, 1), psnr(reference, batch["noisy"], 1)
        return Output(
            loss=tf.reduce_mean(tf.square(error), axis=[1, 2, 3]),
            metrics={"psnr": after, "noisy_psnr": before, "psnr_gain": after - before},
        )

    def pictures(self, batch: Any) -> dict[str, tf.Tensor]:
        cleaned = self.predict(batch)
        return {"reference": batch["reference"], "distorted": batch["noisy"], "cleaned": cleaned}

    def predict(self, batch: Any) -> tf.Tensor:
        return tf.clip_by_value(self.model(batch["noisy"], training=False), 0, 1)

    def save_prediction(self, prediction: Any, path: Path) -> None:
        Image.fromarray((prediction * 255).round().astype("uint8")).save(path.with_suffix(".png"))

    def _network(self, image: Any) -> Any:
        params = self.params

        def conv(channels: int, **options: str) -> keras.Layer:
            std = params.init_std
            start = keras.initializers.RandomNormal(stddev=std) if std else "glorot_uniform"
            return keras.layers.Conv2D(
                channels, params.kernel, padding="same", kernel_initializer=start, **options
            )

        features = image
        for _ in range(params.depth):
            features = conv(params.width, activation="tanh")(features)
        return conv(image.shape[3], dtype="float32")(features)


def distort(image: tf.Tensor, noise: str, low: float, high: float, seed: tf.Tensor) -> tf.Tensor:
    """One image from 0 to 1, with noise of a level between `low` and `high`."""
    shape, seeds = tf.shape(image), tf.unstack(tf.random.split(seed, 3))
    level = tf.random.stateless_uniform([], seeds[0], low, high)

    def gaussian() -> tf.Tensor:
        return image + level * tf.random.stateless_normal(shape, seeds[1])

    def uniform() -> tf.Tensor:
        return image + level * tf.random.stateless_uniform(shape, seeds[1])

    def salt_and_pepper() -> tf.Tensor:
        draw = tf.random.stateless_uniform(shape, seeds[1])
        return tf.where(draw < level, tf.cast(draw < level / 2, image.dtype), image)

    kinds = {"gaussian": gaussian, "uniform": uniform, "salt_and_pepper": salt_and_pepper}
    if noise == "mixed":
        chosen = tf.random.stateless_uniform([], seeds[2], 0, len(kinds), tf.int32)
        noisy = tf.switch_case(chosen, list(kinds.values()))
    else:
        noisy = kinds[noise]()
    return tf.ensure_shape(tf.clip_by_value(noisy, 0, 1), image.shape)
