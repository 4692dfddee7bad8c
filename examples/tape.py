"""A hand-written GradientTape loop for any number of ranks.

ringleader run -n 2 -- python examples/tape.py
"""

import keras
import numpy as np
import tensorflow as tf

from ringleader import trainer

trainer.init()

x = np.random.default_rng(0).normal(size=(1000, 4)).astype("float32")
y = np.sin(x[:, :1]) + x[:, 1:2] * x[:, 2:3]
batches = trainer.shard(tf.data.Dataset.from_tensor_slices((x, y))).shuffle(1000).batch(32)

model = keras.Sequential(
    [keras.Input((4,)), keras.layers.Dense(32, activation="tanh"), keras.layers.Dense(1)]
)
optimizer = keras.optimizers.Adam(0.03)
trainer.broadcast(model, optimizer)


@tf.function
def step(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x, training=True) - y) ** 2)
    gradients = tape.gradient(loss, model.trainable_variables)
    gradients = trainer.average_gradients(gradients, model.trainable_variables)
    optimizer.apply(gradients, model.trainable_variables)
    return trainer.average(loss)


for epoch in range(10):
    losses = [step(*batch) for batch in trainer.lockstep(batches)]
    if trainer.rank() == 0:
        print(f"epoch {epoch + 1}: loss {np.mean(losses):.4f}")
