"""A Keras `fit` script for any number of ranks. The lines that use `trainer` are all that is new.

ringleader run -n 2 -- python examples/fit.py
"""

import argparse

import keras
import numpy as np
import tensorflow as tf

from ringleader import trainer

trainer.init()

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--output", default="rings.keras")
options = parser.parse_args()

# Which of three rings does a point lie in?
points = np.random.default_rng(0).normal(size=(5000, 2)).astype("float32")
rings = np.digitize(np.linalg.norm(points, axis=1), [0.9, 1.5])
train = tf.data.Dataset.from_tensor_slices((points[:4000], rings[:4000]))
validation = tf.data.Dataset.from_tensor_slices((points[4000:], rings[4000:]))

model = keras.Sequential(
    [keras.Input((2,)), keras.layers.Dense(32, activation="tanh"), keras.layers.Dense(3)]
)
model.compile(
    optimizer=keras.optimizers.Adam(0.02),
    loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    metrics=["accuracy"],
)
trainer.distribute(model)

model.fit(
    trainer.shard(train).shuffle(4000, seed=0).batch(64),  # 64 on each rank
    validation_data=trainer.shard(validation).batch(500),
    epochs=options.epochs,
    shuffle=False,
    verbose=2,
    callbacks=[trainer.RunCallback(monitor="val_accuracy")],
)
model.save(options.output)
