"""SimCLR (Chen et al., 2020) on Fashion-MNIST: each view must find its twin in the global batch.

Labels train only a linear probe, which measures the features and sends them no gradient.
"""

import keras
import tensorflow as tf

from ringleader.trainer import Data, Output, Task, WholeBatch, read_idx

HELD_OUT = 5000


class SimClr(Task):
    class Params(Task.Params):
        temperature: float = 0.2

    def build(self):
        layers = keras.layers
        convolutions = [layers.Conv2D(n, 3, 2, "same", activation="relu") for n in (16, 32, 64)]
        self.encoder = keras.Sequential(
            [
                keras.Input((28, 28, 1)),
                layers.Rescaling(1 / 255),
                *convolutions,
                layers.Flatten(),
                layers.Dense(128, "relu"),
                layers.LayerNormalization(),
            ]
        )
        self.projector = keras.Sequential([layers.Dense(128, "relu"), layers.Dense(64)])
        self.probe = layers.Dense(10, dtype="float32")

    def data(self, split):
        if split not in ("train", "validation", "test"):
            return None
        files = self.paths["data"] / ("t10k" if split == "test" else "train")
        images = read_idx(f"{files}-images-idx3-ubyte.gz")[..., None]
        data = Data.from_arrays(
            {"image": images, "label": read_idx(f"{files}-labels-idx1-ubyte.gz")}
        )
        if split != "test":
            data = data.subset(slice(-HELD_OUT) if split == "train" else slice(-HELD_OUT, None))
        return data.map(with_two_views)

    def loss(self, batch, training):
        one, other = (self.projector(self.encoder(view)) for view in batch["views"])
        logits = self.probe(tf.stop_gradient(self.encoder(tf.cast(batch["image"], tf.float32))))
        labels = tf.cast(batch["label"], tf.int64)
        return Output(
            loss={
                "contrast": WholeBatch(self.info_nce, one, other),
                "probe": tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits),
            },
            metrics={"probe_accuracy": tf.argmax(logits, 1) == labels},
        )

    def info_nce(self, one, other):
        views = tf.math.l2_normalize(tf.cast(tf.concat([one, other], 0), tf.float32), 1)
        count = len(views)
        logits = tf.matmul(views, views, transpose_b=True) / self.params.temperature
        twins = (tf.range(count) + count // 2) % count
        but_itself = logits - 1e9 * tf.eye(count)
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(twins, but_itself))


def with_two_views(example, _):
    """keras.random, like Keras's random layers, draws from the example's seed."""

    def view():
        left, top, mirrored, gain = tf.unstack(keras.random.uniform([4]))
        padded = tf.pad(tf.cast(example["image"], tf.float32), [[4, 4], [4, 4], [0, 0]])
        image = tf.slice(padded, [int(top * 9), int(left * 9), 0], [28, 28, 1])
        if mirrored < 0.5:
            image = image[:, ::-1]
        return 255 * (image / 255) ** (2 ** (2 * gain - 1)) * keras.random.uniform([], 0.5, 1)

    return example | {"views": (view(), view())}
