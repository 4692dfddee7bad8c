"""`python -m benchmarks.peers.keras_fit KIND NET`, as each rank: Keras's `fit`, without end.

KIND is `run` (with `distribute` and `RunCallback`), `distribute`, or `alone` (plain Keras on one
rank's share, with Ringleader's threads, allocator and input settings, and no communication).
"""

import os
import sys
from typing import Any

from benchmarks.peers import GLOBAL_BATCH, RANKS, RATE
from benchmarks.turns import step_counter
from ringleader import trainer
from ringleader.trainer.process.runtime import keep_freed_memory

RANK = int(os.environ.get("OMPI_COMM_WORLD_RANK", 0))


def main(kind: str, net: str) -> None:
    if kind != "alone":
        trainer.init()
    import keras
    import tensorflow as tf

    from benchmarks import nets
    from ringleader.trainer.tasks.fashion_mnist import load

    if kind == "alone":
        keep_freed_memory()
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
    task = getattr(nets, net)()
    task.build()
    model, loss = task.model, keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(RATE), loss, metrics=["accuracy"])
    (_without_autotuning if kind == "alone" else trainer.distribute)(model)
    _count_steps(model)
    images, labels = load(False, None)
    # A last, short batch would be traced in somebody's turn.
    rows = slice(RANK, len(labels) - len(labels) % GLOBAL_BATCH, RANKS)
    images, labels = images[rows], labels[rows]
    callbacks = [trainer.RunCallback(checkpoint_every=10**9)] if kind == "run" else []
    model.fit(images, labels, GLOBAL_BATCH // RANKS, 10**6, verbose=0, callbacks=callbacks)


def _without_autotuning(model: Any) -> None:
    """As `distribute` has it. Otherwise the end of an epoch may stall for seconds."""
    from ringleader.trainer.compat.keras_fit import BEFORE_EPOCHS, slice_without_autotuning

    setattr(model, BEFORE_EPOCHS, lambda iterator: slice_without_autotuning(iterator))


def _count_steps(model: Any) -> None:
    """Not with a callback for each batch, which has a price of its own."""
    model.make_train_function()
    step, count = model.train_function, step_counter()
    model.train_function = lambda batches: (step(batches), count())[0]


if __name__ == "__main__":
    main(*sys.argv[1:])
