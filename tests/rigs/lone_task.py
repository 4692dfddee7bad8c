"""A shipped config's task in this process, with no ranks."""

import math

import numpy as np
import tensorflow as tf

from ringleader.configs.loader import load
from ringleader.trainer.building.loading import make_task
from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.data.feed import Feed


def built(name, *overrides):
    task = make_task(load(name, overrides))
    task.build()
    return task


def parameters(task):
    weights = Inventory.of(vars(task)).weights.values()
    return sum(math.prod(weight.shape) for weight in weights if weight.trainable)


def examples(data, count):
    """One batch of NumPy arrays, in the stored order."""
    [batch] = Feed(data, "test", 0, shuffled=False).batches([np.arange(count)], count)
    return tf.nest.map_structure(np.asarray, batch)
