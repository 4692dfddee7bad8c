"""CLIP's loss (Radford et al., 2021) on Fashion-MNIST: two towers pair an image's two halves.

Each top half must pick its own bottom half from the whole global batch, and the other way round.
"""

import keras
import tensorflow as tf

from ringleader.trainer import Data, Output, Task, WholeBatch, read_idx

PARTS = {"train": slice(-5000), "validation": slice(-5000, None), "test": slice(None)}


def tower(width: int) -> keras.Model:
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((12, 28)),
            layers.Rescaling(1 / 255),
            layers.Flatten(),
            layers.Dense(4 * width, "gelu"),
            layers.Dense(4 * width, "gelu"),
            layers.Dense(width),
            layers.UnitNormalization(dtype="float32"),
        ]
    )


class Halves(Task):
    class Params(Task.Params):
        width: int = 64

    def build(self):
        self.top, self.bottom = tower(self.params.width), tower(self.params.width)
        self.log_scale = keras.Variable(2.7)

    def data(self, split):
        if split not in PARTS:
            return None
        name = "t10k" if split == "test" else "train"
        images = read_idx(self.paths["data"] / f"{name}-images-idx3-ubyte.gz")
        return Data.from_arrays(images[PARTS[split]])

    def loss(self, batch, training):
        images = tf.cast(batch, tf.float32)
        # Four rows are left out, so that the halves cannot simply be matched along the cut.
        tops, bottoms = self.top(images[:, :12]), self.bottom(images[:, 16:])
        return Output(
            loss=WholeBatch(self.info_nce, tops, bottoms),
            metrics={"recall_at_1": WholeBatch(recall_at_1, tops, bottoms)},
        )

    def info_nce(self, tops, bottoms):
        logits = tf.exp(self.log_scale) * tf.matmul(tops, bottoms, transpose_b=True)
        both_ways = tf.nn.log_softmax(logits, axis=0) + tf.nn.log_softmax(logits, axis=1)
        return -tf.reduce_mean(tf.linalg.diag_part(both_ways)) / 2


def recall_at_1(tops, bottoms):
    nearest = tf.argmax(tf.matmul(tops, bottoms, transpose_b=True), 1, tf.int32)
    return tf.reduce_mean(tf.cast(nearest == tf.range(len(tops)), tf.float32))
