"""Giving every rank rank 0's values."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ringleader.trainer.distributed.collectives import Collectives
from ringleader.trainer.distributed.exchange import plan_groups

_MESSAGE_BYTES = 32 << 20


def broadcast(collectives: Collectives, variables: Sequence[tf.Variable]) -> None:
    """Sent as bytes, since Horovod refuses some types, and packed, since each message waits."""
    world = collectives.world
    if world.size == 1:
        return
    sizes = [variable.shape.num_elements() * variable.dtype.size for variable in variables]
    for group in plan_groups([(size, "") for size in sizes], _MESSAGE_BYTES):
        parts = [np.asarray(variables[i].value()).reshape(-1).view(np.uint8) for i in group]
        with world.heartbeat.waiting_for_others(), tf.device("/cpu:0"):
            received = np.asarray(collectives.broadcast(tf.constant(np.concatenate(parts))))
        del parts  # while a view of a variable lives, assigning to it allocates anew
        if world.rank == 0:
            continue
        pieces = np.split(received, np.cumsum([sizes[i] for i in group])[:-1])
        for index, piece in zip(group, pieces, strict=True):
            variable = variables[index]
            variable.assign(piece.view(variable.dtype.as_numpy_dtype).reshape(variable.shape))
