"""PWC-Net. Level l has 1 / 2^l of the image's size, and its flow is in its own pixels.

Every layer is built from its known width, so the model takes images of any size and is traced
only when it is used.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from pydantic import Field, PositiveInt

from ringleader.trainer import Task
from ringleader.trainer.tasks.flow.matching import cost_volume, extent, pad_to, warp

_SLOPE = 0.1


class NetworkParams(Task.Params):
    """The architecture. Its four variants have the parameter counts that tfoptflow publishes.

    Those are 4,705,064 plain, 6,774,064 residual, 9,374,274 dense, and 14,079,050 with both.

    Attributes:
        channels: Of each pyramid level, from level 1 at half size.
        finest_level: The last level that estimates flow.
        search_range: The cost volume's reach, in a level's pixels.
        estimator: The channels of its convolutions.
        context: Those of the context network; [] for none. Dilations double, and the last is 1.
        dense: Each estimator layer also passes on its input.
        residual: A context network at every level, not only the finest.
        normalize: Centre and scale the features before the cost volume.
    """

    channels: list[PositiveInt] = Field([16, 32, 64, 96, 128, 196], min_length=1)
    finest_level: PositiveInt = 2
    search_range: PositiveInt = 4
    estimator: list[PositiveInt] = Field([128, 128, 96, 64, 32], min_length=1)
    context: list[PositiveInt] = Field([128, 128, 128, 96, 64, 32])
    dense: bool = True
    residual: bool = True
    normalize: bool = False


class Convolutions(keras.layers.Layer):
    """3 x 3 convolutions with leaky ReLU. `dense` appends each one's input to its output."""

    def __init__(
        self,
        inputs: int,
        widths: Sequence[int],
        stride: int = 1,
        dilated: bool = False,
        dense: bool = False,
    ) -> None:
        super().__init__()
        self.dense, self.outputs = dense, inputs
        self.convolutions = []
        for number, width in enumerate(widths):
            rate = 2**number if dilated and number < len(widths) - 1 else 1
            options = {"strides": 1 if number else stride, "dilation_rate": rate}
            self.convolutions.append(_convolution(self.outputs, width, **options))
            self.outputs = width + self.outputs * dense
        self.built = True

    def call(self, features: tf.Tensor) -> tf.Tensor:
        for convolution in self.convolutions:
            new = _leaky_relu(convolution(features))
            features = tf.concat([new, features], axis=3) if self.dense else new
        return features


class Level(keras.layers.Layer):
    """From a level's cost volume and what goes with it to its flow, and the next level's start."""

    def __init__(
        self, inputs: int, estimator: Sequence[int], context: Sequence[int], dense: bool, last: bool
    ) -> None:
        super().__init__()
        self.last, self.refined = last, bool(context)
        self.estimator = Convolutions(inputs, estimator, dense=dense)
        self.flow = _convolution(self.estimator.outputs, 2)
        if context:
            self.context = Convolutions(self.estimator.outputs, context, dilated=True)
            self.correction = _convolution(self.context.outputs, 2)
        if not last:
            self.up_flow = _upsampler(2)
            self.up_flow.kernel.assign(_doubling())
            self.up_features = _upsampler(self.estimator.outputs)
        self.built = True

    def call(self, inputs: tf.Tensor) -> list[tf.Tensor]:
        features = self.estimator(inputs)
        flow = self.flow(features)
        if self.refined:
            flow += self.correction(self.context(features))
        return [flow] if self.last else [flow, self.up_flow(flow), self.up_features(features)]


class PWCNet(keras.Model):
    """Takes two batches of frames from 0 to 1. Gives the flow, and each level's, coarsest first."""

    def __init__(self, name: str | None = None, dtype: str | None = None, **params: Any) -> None:
        super().__init__(autocast=False, name=name, dtype=dtype)
        self.params = p = NetworkParams(**params)
        channels = p.channels
        self.pyramid = {
            f"level_{level}": Convolutions(inputs, [width] * 3, stride=2)
            for level, (inputs, width) in enumerate(zip([3, *channels], channels, strict=False), 1)
        }
        self.estimators = {}
        for level in range(len(channels), p.finest_level - 1, -1):
            inputs = (2 * p.search_range + 1) ** 2
            if level < len(channels):
                inputs += channels[level - 1] + 4
            last = level == p.finest_level
            refiner = p.context if last or p.residual else ()
            self.estimators[f"level_{level}"] = Level(inputs, p.estimator, refiner, p.dense, last)
        self.built = True

    def call(self, frames: Sequence[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        height, width = extent(frames[0])
        both = pad_to(tf.concat(list(frames), axis=0), 2 ** len(self.pyramid))
        features = {}
        for level in range(1, len(self.pyramid) + 1):
            both = self.pyramid[f"level_{level}"](both)
            features[level] = tf.split(both, 2)

        flows: list[tf.Tensor] = []
        above: list[tf.Tensor] = []
        for level in range(len(self.pyramid), self.params.finest_level - 1, -1):
            first, second = features[level]
            costs = self._costs(first, warp(second, above[0]) if above else second)
            inputs = tf.concat([costs, first, *above], axis=3) if above else costs
            flow, *above = self.estimators[f"level_{level}"](inputs)
            flows.append(tf.cast(flow, tf.float32))

        scale = 2**self.params.finest_level
        full = tf.image.resize(flows[-1], [side * scale for side in extent(flows[-1])]) * scale
        return full[:, :height, :width], flows

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "dtype": self.dtype_policy.name, **self.params.model_dump()}

    def _costs(self, first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
        if self.params.normalize:
            first, second = _normalized(first), _normalized(second)
        return _leaky_relu(cost_volume(first, second, self.params.search_range))


def _leaky_relu(inputs: tf.Tensor) -> tf.Tensor:
    """TensorFlow's own gradient reads the input, so oneDNN's fusion fails and logs an error."""

    def with_gradient(x: tf.Tensor) -> Any:
        y = tf.nn.leaky_relu(x, _SLOPE)
        return y, lambda dy: tf.raw_ops.LeakyReluGrad(gradients=dy, features=y, alpha=_SLOPE)

    return tf.custom_gradient(with_gradient)(inputs)


def _normalized(features: tf.Tensor) -> tf.Tensor:
    """Centred in each image and of one length at each pixel, so that a cost is a cosine."""
    wide = tf.cast(features, tf.float32)
    wide -= tf.reduce_mean(wide, axis=(1, 2), keepdims=True)
    wide *= tf.math.rsqrt(tf.reduce_mean(tf.square(wide), axis=3, keepdims=True) + 1e-6)
    return tf.cast(wide, features.dtype)


def _convolution(inputs: int, width: int, **options: Any) -> keras.Layer:
    layer = keras.layers.Conv2D(width, 3, padding="same", kernel_initializer="he_normal", **options)
    layer.build((None, None, None, inputs))
    return layer


def _upsampler(inputs: int) -> keras.Layer:
    layer = keras.layers.Conv2DTranspose(2, 4, strides=2, padding="same")
    layer.build((None, None, None, inputs))
    return layer


def _doubling() -> np.ndarray:
    """The kernel that enlarges a flow bilinearly and doubles it, as the next level's warp needs."""
    taps = np.array([0.25, 0.75, 0.75, 0.25], np.float32)
    return 2 * np.outer(taps, taps)[..., None, None] * np.eye(2, dtype=np.float32)
