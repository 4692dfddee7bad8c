"""The networks on spectrograms: a U-Net that separates, and a discriminator that judges it."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers, ops

_FIRST_JOINED = 2  # the backbone's features join the third encoder layer and the next two


def make_unet(
    shape: tuple[int, int], features: Sequence[int], width: int, levels: int, momentum: float
) -> keras.Model:
    """From [spectrogram, *features] to two spectrograms, joined on the last axis.

    `features` has the channel count of each. They come as (examples, time, channels).
    """

    def norm(x: Any, name: str) -> Any:
        return layers.BatchNormalization(momentum=momentum, epsilon=1e-5, name=f"{name}_bn")(x)

    def stride(level: int) -> tuple[int, int]:
        return (1, 2) if level < 2 else (2, 2)

    def up(x: Any, name: str, channels: int, level: int, like: Any) -> Any:
        last = level == 0
        options = {"use_bias": last, "dtype": "float32" if last else None}
        x = _conv(layers.Conv2DTranspose, name, channels, stride(level), **options)(ops.relu(x))
        # An odd size was rounded up on the way down.
        return x if x.shape[1:3] == like.shape[1:3] else x[:, : like.shape[1], : like.shape[2]]

    x = mixture = keras.Input((*shape, 2))
    guides = [keras.Input((None, channels)) for channels in features]
    widths = [width * min(2**level, 8) for level in range(levels)]
    skips = []
    for level, channels in enumerate(widths):
        name, x = f"down{level + 1}", ops.leaky_relu(x, 0.2) if level else x
        x = norm(_conv(layers.Conv2D, name, channels, stride(level), use_bias=False)(x), name)
        if 0 <= level - _FIRST_JOINED < len(guides):
            x = layers.Concatenate()([x, _spread(guides[level - _FIRST_JOINED], x)])
        skips.append(x)
    for level in range(levels - 1, 0, -1):
        name, skip = f"up{level + 1}", skips[level - 1]
        x = layers.Concatenate()([norm(up(x, name, widths[level - 1], level, skip), name), skip])
    return keras.Model([mixture, *guides], ops.tanh(up(x, "sources", 4, 0, mixture)))


def make_discriminator(shape: tuple[int, int], width: int) -> keras.Model:
    """From a mixture and a candidate, joined on the last axis, to a logit for each patch."""
    x = both = keras.Input((*shape, 4))
    for number, channels in enumerate((width // 2, width, 2 * width, 2 * width), 1):
        x = _conv(layers.Conv2D, f"down{number}", channels, (2, 2))(x)
        # A leaky ReLU, spelled out: TensorFlow logs an error on trying to fuse one with a bias.
        x = 0.2 * x + 0.8 * ops.relu(x)
    return keras.Model(both, layers.Dense(1, dtype="float32", name="logits")(x))


def _conv(kind: Any, name: str, channels: int, stride: tuple[int, int], **options: Any) -> Any:
    start = keras.initializers.RandomNormal(stddev=0.02)
    return kind(channels, 4, stride, "same", kernel_initializer=start, name=name, **options)


def _spread(guide: Any, like: Any) -> Any:
    """Resized in time, and the same at every frequency."""
    steps, bins = like.shape[1:3]
    return ops.tile(layers.Resizing(steps, 1)(ops.expand_dims(guide, 2)), (1, 1, bins, 1))
