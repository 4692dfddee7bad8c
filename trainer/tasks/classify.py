"""Image classification: a small CNN on Fashion-MNIST."""

from typing import Any

import keras
import tensorflow as tf
from pydantic import Field, PositiveInt

from ringleader.trainer import Data, Output, Task
from ringleader.trainer.tasks import fashion_mnist


class Classify(Task):
    class Params(Task.Params):
        channels: list[PositiveInt] = Field([16, 32], max_length=4)  # of each convolution
        hidden: PositiveInt = 128
        dropout: float = Field(0.25, ge=0, lt=1)
        held_out: int = Field(5000, ge=0, lt=60000)  # the last training images, for validation

    def build(self) -> None:
        layers = [keras.Input((28, 28, 1)), keras.layers.Rescaling(1 / 255)]
        for channels in self.params.channels:
            layers.append(keras.layers.Conv2D(channels, 3, padding="same", activation="relu"))
            layers.append(keras.layers.MaxPooling2D())
        layers += [
            keras.layers.Flatten(),
            keras.layers.Dense(self.params.hidden, activation="relu"),
            keras.layers.Dropout(self.params.dropout),
            keras.layers.Dense(10, dtype="float32"),
        ]
        self.model = keras.Sequential(layers)

    def data(self, split: str) -> Data | None:
        if split not in ("train", "validation", "test"):
            return None
        images, labels = fashion_mnist.load(split == "test", self.paths.get("data"))
        cut = len(labels) - self.params.held_out
        part = {"train": slice(max(cut, 0)), "validation": slice(cut, None), "test": slice(None)}
        if split == "validation" and not self.params.held_out:
            return None
        return Data.from_arrays({"image": images[part[split]], "label": labels[part[split]]})

    def loss(self, batch: Any, training: bool) -> Output:
        logits = self.model(tf.cast(batch["image"], tf.float32), training=training)
        label = tf.cast(batch["label"], tf.int64)
        return Output(
            loss=tf.nn.sparse_softmax_cross_entropy_with_logits(label, logits),
            metrics={"accuracy": tf.argmax(logits, axis=1) == label},
        )

    def predict(self, batch: Any) -> dict[str, tf.Tensor]:
        logits = self.model(tf.cast(batch["image"], tf.float32), training=False)
        return {"label": tf.argmax(logits, axis=1), "probabilities": tf.nn.softmax(logits)}
