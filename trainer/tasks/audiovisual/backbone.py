"""The network that sees and hears: a video stream and an audio stream, fused early."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from ringleader.trainer.tasks.audiovisual.clips import ClipParams

Steps = int | tuple[int, int, int]


def make_backbone(params: ClipParams) -> dict[str, keras.Model]:
    """No weight's shape depends on the clip's length or size, so every task can load them."""
    parts = _Parts(params)
    video = _video(parts, params)
    audio = _audio(parts, params, steps=video.output.shape[1])
    return {"video": video, "audio": audio, "fusion": _fusion(parts, video, audio, params.width)}


def adaptive_max_pool(x: Any, steps: int) -> Any:
    """Along the time axis, over windows that cover it evenly."""
    edges = np.arange(steps + 1) * x.shape[1]
    starts, ends = edges[:-1] // steps, -(-edges[1:] // steps)
    places = np.minimum(starts[:, None] + np.arange(max(ends - starts)), ends[:, None] - 1)
    return ops.max(ops.take(x, places.astype(np.int32), axis=1), axis=2)


class _Parts:
    """The layers and blocks that the backbone is made of."""

    def __init__(self, params: ClipParams) -> None:
        self._momentum = params.bn_momentum
        self._shallow = params.shallow

    def linear(
        self, x: Any, name: str, kernel: Steps, channels: int, stride: Steps = 1, bias: bool = False
    ) -> Any:
        options = {"use_bias": bias, "kernel_initializer": "he_normal", "name": name}
        if isinstance(kernel, int) or kernel[1:] != (1, 1):
            return layers.Conv3D(channels, kernel, stride, "same", **options)(x)
        # Padded here, since oneDNN returns a wrong gradient if it pads a short sound itself.
        step = stride if isinstance(stride, int) else stride[0]
        missing = kernel[0] - 1 - (x.shape[1] - 1) % step
        # In another shape, or TensorFlow tries to fuse the two again, and logs an error.
        x = layers.Reshape((x.shape[1], x.shape[-1]))(x)
        x = layers.ZeroPadding1D((missing // 2, missing - missing // 2))(x)
        x = layers.Reshape((x.shape[1], 1, 1, x.shape[-1]))(x)
        return layers.Conv3D(channels, kernel, stride, **options)(x)

    def norm(self, x: Any, name: str) -> Any:
        return layers.BatchNormalization(momentum=self._momentum, scale=False, name=f"{name}_bn")(x)

    def conv(self, x: Any, name: str, kernel: Steps, channels: int, stride: Steps = 1) -> Any:
        return ops.relu(self.norm(self.linear(x, name, kernel, channels, stride), name))

    def joined(self, x: Any, shortcut: Any, name: str, kernel: Steps) -> Any:
        x = self.linear(x, name, kernel, shortcut.shape[-1], bias=True)
        return ops.relu(self.norm(layers.Add()([x, shortcut]), name))

    def block(self, x: Any, name: str, kernel: Steps, channels: int, stride: Steps = 1) -> Any:
        if self._shallow:
            return x if stride == 1 else self.conv(x, name, kernel, channels, stride)
        shortcut = x
        if x.shape[-1] != channels:
            projected = self.linear(x, f"{name}_shortcut", 1, channels, stride)
            shortcut = self.norm(projected, f"{name}_shortcut")
        elif stride != 1:
            shortcut = layers.MaxPooling3D(1, stride)(x)
        x = self.conv(x, f"{name}_a", kernel, channels, stride)
        return self.joined(x, shortcut, f"{name}_b", kernel)


def _video(parts: _Parts, params: ClipParams) -> keras.Model:
    frames, width = keras.Input((params.frames, params.size, params.size, 3)), params.width
    x = parts.conv(layers.Rescaling(2 / 255, -1)(frames), "stem", (5, 7, 7), width, 2)
    x = layers.MaxPooling3D((1, 3, 3), (1, 2, 2), "same")(x)
    x = parts.block(x, "block1", 3, width)
    return keras.Model(frames, parts.block(x, "block2", 3, width, 2))


def _audio(parts: _Parts, params: ClipParams, steps: int) -> keras.Model:
    sound, width = keras.Input((params.samples, 2)), params.width
    x = ops.sign(sound) * ops.log1p(255 * ops.abs(sound)) / float(np.log(256))
    # As a video of one pixel: on a CPU, oneDNN trains a long 1-D kernel many times more slowly.
    x = layers.Reshape((params.samples, 1, 1, 2))(x)
    quarter = (4, 1, 1)
    x = parts.conv(x, "stem", (65, 1, 1), width, quarter)
    x = layers.MaxPooling3D(quarter, padding="same")(x)
    for number, factor in enumerate((2, 2, 4), 1):
        x = parts.block(x, f"block{number}", (15, 1, 1), factor * width, quarter)
    return keras.Model(sound, parts.conv(adaptive_max_pool(x, steps), "top", (3, 1, 1), 2 * width))


def _fusion(parts: _Parts, video: keras.Model, audio: keras.Model, width: int) -> keras.Model:
    """From the two streams to the features of the middle and of the top."""
    seen, heard = (keras.Input(stream.output.shape[1:]) for stream in (video, audio))
    both = layers.Concatenate()([seen, ops.tile(heard, (1, 1, *seen.shape[2:4], 1))])
    shortcut = layers.Concatenate()([both[..., :width], both[..., -width:]])
    x = parts.joined(parts.conv(both, "mix_a", 1, 8 * width), shortcut, "mix_b", 1)
    x = middle = parts.block(parts.block(x, "block1", 3, 2 * width), "block2", 3, 2 * width)
    x = parts.block(parts.block(x, "block3", 3, 4 * width, 2), "block4", 3, 4 * width)
    x = parts.block(parts.block(x, "block5", 3, 8 * width, (1, 2, 2)), "block6", 3, 8 * width)
    return keras.Model([seen, heard], [middle, x])
