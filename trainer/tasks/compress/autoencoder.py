"""The encoder, the decoder, and what lies between them: importance map and quantiser."""

from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

STRIDE = 8
_MEAN = (121.854, 113.589, 100.637)
_DEVIATION = tuple(variance**0.5 for variance in (4746.377, 4454.140, 4812.234))


@dataclass(frozen=True)
class Architecture:
    width: int
    groups: int
    units: int
    channels: int
    weight_decay: float

    def encoder(self) -> keras.Model:
        """From normalised pixels to the importance channel and `channels` more."""
        image = keras.Input((None, None, 3))
        x = self._conv(self._conv(image, 5, self.width // 2, 2), 5, self.width, 2)
        latent = self._conv(self._trunk(x), 5, self.channels + 1, 2, relu=False, dtype="float32")
        return keras.Model(image, latent)

    def decoder(self) -> keras.Model:
        latent, up = keras.Input((None, None, self.channels)), keras.layers.Conv2DTranspose
        x = self._trunk(self._conv(latent, 3, self.width, 2, up))
        x = self._conv(x, 5, self.width // 2, 2, up)
        return keras.Model(latent, self._conv(x, 5, 3, 2, up, relu=False, dtype="float32"))

    def _trunk(self, start: Any) -> Any:
        x = start
        for _ in range(self.groups):
            skipped = x
            for _ in range(self.units):
                x = self._unit(x, relu=True)
            x += skipped
        return self._unit(x, relu=False) + start

    def _unit(self, x: Any, relu: bool) -> Any:
        return x + self._conv(self._conv(x, 3, self.width, relu=relu), 3, self.width, relu=False)

    def _conv(
        self,
        x: Any,
        kernel: int,
        channels: int,
        stride: int = 1,
        layer: type[keras.Layer] = keras.layers.Conv2D,
        relu: bool = True,
        dtype: str | None = None,
    ) -> Any:
        decay = keras.regularizers.L2(self.weight_decay / 2) if self.weight_decay else None
        x = layer(channels, kernel, stride, "same", use_bias=False, kernel_regularizer=decay)(x)
        x = keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5, dtype=dtype)(x)
        return keras.layers.ReLU()(x) if relu else x


class Quantiser(keras.Layer):
    """Gives the nearest centre and its index. Gradients are those of a soft assignment."""

    def __init__(self, centres: int) -> None:
        super().__init__(dtype="float32")
        self.centres = self.add_weight(
            (centres,),
            keras.initializers.RandomUniform(-2, 2),
            regularizer=keras.regularizers.L2(0.1 / 2),
            name="centres",
        )
        self.built = True

    def call(self, latent: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        centres = tf.convert_to_tensor(self.centres)
        distances = tf.square(latent[..., None] - centres)
        symbols = tf.argmin(distances, axis=-1, output_type=tf.int32)
        soft = tf.reduce_sum(centres * tf.nn.softmax(-distances), axis=-1)
        hard = tf.stop_gradient(tf.gather(centres, symbols))
        return hard + (soft - tf.stop_gradient(soft)), symbols


def importance_mask(importance: tf.Tensor, channels: int) -> tf.Tensor:
    """An importance from 0 to 1 lets that share of the channels through, the first ones first."""
    return tf.clip_by_value(channels * importance - tf.range(channels, dtype=tf.float32), 0, 1)


def normalise(pixels: tf.Tensor) -> tf.Tensor:
    return (pixels - _MEAN) / _DEVIATION


def to_pixels(normalised: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value(normalised * _DEVIATION + _MEAN, 0, 255)
