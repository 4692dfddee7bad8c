"""A model of many tiny variables, as a task and as a Keras script.

`python -m benchmarks.many_variables COUNT [distribute]` takes one step with `fit`.
"""

import sys

import keras
import numpy as np
import tensorflow as tf

from ringleader import trainer

INPUTS = np.random.default_rng(0).normal(size=(8, 5)).astype(np.float32)


class Scales(keras.Model):
    """One operation for each variable, so that nothing hides what the trainer spends on it."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.scales = [self.add_weight(shape=(5,), initializer="ones") for _ in range(count)]

    def call(self, x: tf.Tensor) -> tf.Tensor:
        for scale in self.scales:
            x = x * scale
        return x


class ManyVariables(trainer.Task):
    class Params(trainer.Task.Params):
        count: int = 500

    def build(self) -> None:
        self.model = Scales(self.params.count)

    def data(self, split: str) -> trainer.Data | None:
        return trainer.Data.from_arrays({"x": INPUTS}) if split == "train" else None

    def loss(self, batch: dict[str, tf.Tensor], training: bool) -> trainer.Output:
        return trainer.Output(loss=tf.reduce_mean(tf.square(self.model(batch["x"]) - 1), 1))


def fit(count: int, distributed: bool) -> None:
    if distributed:
        trainer.init()
    model = Scales(count)
    model.compile("adam", "mse")
    say = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: print("step 1 "))
    callbacks = [say]
    if distributed:
        trainer.distribute(model)
        callbacks.append(trainer.RunCallback())
    model.fit(INPUTS, np.ones_like(INPUTS), len(INPUTS), callbacks=callbacks, verbose=0)


if __name__ == "__main__":
    fit(int(sys.argv[1]), "distribute" in sys.argv)
