"""The context model: each symbol's distribution, given only the symbols before it."""

import keras
import numpy as np
import tensorflow as tf

_KERNEL = (2, 3, 3)
_REACH = 4  # each of the four layers sees one place further


class ContextModel(keras.Layer):
    """Symbols are ordered by channel, then row, then column."""

    def __init__(self, width: int, centres: int) -> None:
        super().__init__(dtype="float32")
        self.first = _MaskedConv(1, width, sees_centre=False)
        self.second = _MaskedConv(width, width)
        self.third = _MaskedConv(width, width)
        self.last = _MaskedConv(width, centres)
        self.built = True

    def call(self, latent: tf.Tensor, padding: tf.Tensor) -> tf.Tensor:
        """From values (batch, height, width, channels) to logits with one axis more."""
        margins = [(0, 0), (_REACH, 0), (_REACH, _REACH), (_REACH, _REACH)]
        volume = tf.pad(tf.transpose(latent, [0, 3, 1, 2]), margins, constant_values=padding)
        x = tf.nn.relu(self.first(tf.stop_gradient(volume[..., None])))
        x = self.third(tf.nn.relu(self.second(x))) + x[:, 2:, 2:-2, 2:-2]
        return tf.transpose(self.last(x), [0, 2, 3, 1, 4])


class _MaskedConv(keras.Layer):
    """After the first layer, the centre holds nothing of its own symbol, and so may be seen."""

    def __init__(self, inputs: int, outputs: int, sees_centre: bool = True) -> None:
        super().__init__(dtype="float32")
        self.kernel = self.add_weight((*_KERNEL, inputs, outputs), "glorot_uniform", name="kernel")
        self.bias = self.add_weight((outputs,), "zeros", name="bias")
        order = np.arange(np.prod(_KERNEL)).reshape(*_KERNEL, 1, 1)
        self._visible = (order < order[1, 1, 1] + sees_centre).astype(np.float32)
        self.built = True

    def call(self, volume: tf.Tensor) -> tf.Tensor:
        return tf.nn.conv3d(volume, self.kernel * self._visible, [1] * 5, "VALID") + self.bias
