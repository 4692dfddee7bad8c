"""A whole task. `paths.data` is a folder with train.npz and, if you like, validation.npz and
test.npz, each holding `x` of shape (examples, 8) and `y` of shape (examples,)."""

import keras
import numpy as np
import tensorflow as tf

from ringleader.trainer import Data, Output, Task


class Regression(Task):
    class Params(Task.Params):
        width: int = 32

    def build(self) -> None:
        self.model = keras.Sequential(
            [keras.Input((8,)), keras.layers.Dense(self.params.width), keras.layers.Dense(1)]
        )

    def data(self, split: str) -> Data | None:
        file = self.paths["data"] / f"{split}.npz"
        return Data.from_arrays(dict(np.load(file))) if file.exists() else None

    def loss(self, batch: dict[str, tf.Tensor], training: bool) -> Output:
        error = self.model(batch["x"], training=training)[:, 0] - batch["y"]
        return Output(loss=error**2, metrics={"mae": tf.abs(error)})
