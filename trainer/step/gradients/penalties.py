"""What the trainer adds to a task's loss: Keras's regularizers and add_loss, and weight decay."""

from collections.abc import Collection

import tensorflow as tf

from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.compat.keras_internals import own_losses, raw


def forget_losses(inventory: Inventory) -> None:
    """They may be tensors of another graph."""
    for layer in inventory.layers.values():
        own_losses(layer).clear()


def penalties(
    inventory: Inventory, decay: float, no_decay: Collection[str]
) -> dict[str, tf.Tensor]:
    trainable = {name: weight for name, weight in inventory.weights.items() if weight.trainable}
    keras_own = [
        w.regularizer(raw(w)) for w in trainable.values() if getattr(w, "regularizer", None)
    ]
    keras_own += [loss for layer in inventory.layers.values() for loss in own_losses(layer)]
    parts = {"regularization": keras_own}
    if decay:
        kernels = [
            raw(w) for name, w in trainable.items() if "kernel" in w.name and name not in no_decay
        ]
        parts["weight_decay"] = [decay * tf.nn.l2_loss(kernel) for kernel in kernels]
    return {
        name: tf.add_n([tf.cast(tf.reduce_sum(value), tf.float32) for value in values])
        for name, values in parts.items()
        if values
    }
