"""The models that the benchmarks train on JPEG files, as tasks."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ringleader.trainer import Data, Output
from ringleader.trainer.tasks.classify import Classify


class Glance(Classify):
    """It looks at one pixel of each image, so that the input is all the work."""

    def build(self) -> None:
        self.model = keras.Sequential([keras.Input([3]), keras.layers.Dense(10)])

    def loss(self, batch: Any, training: bool) -> Output:
        logits = self.model(tf.cast(batch["image"][:, 0, 0], tf.float32) / 255)
        return Output(tf.nn.sparse_softmax_cross_entropy_with_logits(batch["label"], logits))


class FromMemory(Classify):
    """The same model, on as many random arrays as there are files."""

    def data(self, split: str) -> Data | None:
        if (files := super().data(split)) is None:
            return None
        rng, count, size = np.random.default_rng(0), len(files), self.params.size
        images = rng.integers(256, size=(count, size, size, 3), dtype=np.uint8)
        return Data.from_arrays({"image": images, "label": rng.integers(2, size=count)})
