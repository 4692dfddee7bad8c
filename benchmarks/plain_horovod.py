"""The peer: the quickstart's model in the loop that Horovod's documentation describes.

Horovod's and MPI's settings are their defaults. Usage: mpirun -np 2 python plain_horovod.py STEPS
"""

import sys
import time

import horovod.tensorflow as hvd
import keras
import tensorflow as tf

from ringleader.trainer.tasks.classify import Classify
from ringleader.trainer.tasks.fashion_mnist import load

GLOBAL_BATCH = 128


def main(steps: int) -> None:
    hvd.init()
    task = Classify()
    task.build()
    model, optimizer = task.model, keras.optimizers.Adam(3e-3)
    optimizer.build(model.trainable_variables)
    for variable in model.weights:
        variable.assign(hvd.broadcast(variable.value, 0))
    images, labels = load(False, None)
    dataset = tf.data.Dataset.from_tensor_slices({"image": images, "label": labels})
    dataset = dataset.shard(hvd.size(), hvd.rank()).repeat().shuffle(10_000)
    batches = iter(dataset.batch(GLOBAL_BATCH // hvd.size(), drop_remainder=True).prefetch(2))

    def step(batch: dict[str, tf.Tensor]) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(task.loss(batch, True).loss)
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply([hvd.allreduce(gradient) for gradient in gradients])

    compiled = tf.function(step)
    compiled(next(batches))
    began = time.monotonic()
    for _ in range(steps - 1):
        compiled(next(batches))
    if hvd.rank() == 0:
        print((steps - 1) * GLOBAL_BATCH / (time.monotonic() - began))


if __name__ == "__main__":
    main(int(sys.argv[1]))
