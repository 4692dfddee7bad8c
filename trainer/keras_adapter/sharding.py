"""`shard`: this rank's part of the data."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from ringleader.configs.errors import ApiError
from ringleader.trainer.compat.tf_internals import shuffle_seeds
from ringleader.trainer.keras_adapter.session import current


def shard(data: Any) -> Any:
    """Every `size()`-th element, starting at `rank()`.

    `data` is a tf.data.Dataset, an array, a list of items such as file names, or a tuple, list or
    dict of arrays. It must be in the same order on every rank, so shuffle afterwards.
    """
    session = current()
    rank, size = session.world.rank, session.world.size
    if isinstance(data, tf.data.Dataset):
        if size == 1:
            return data
        session.shuffle_seeds += shuffle_seeds(data)
        return data.shard(size, rank)
    if isinstance(data, Mapping):
        return {key: shard(value) for key, value in data.items()}
    if isinstance(data, tuple) or (isinstance(data, list) and data and _is_array(data[0])):
        parts = [None if part is None else shard(part) for part in data]
        return tuple(parts) if isinstance(data, tuple) else parts
    if isinstance(data, list | range) or _is_array(data):
        return data[rank::size]
    raise ApiError(
        f"trainer.shard takes a tf.data.Dataset, arrays or a list, not {type(data).__name__}; "
        "shard the items that it reads"
    )


def _is_array(data: Any) -> bool:
    return len(getattr(data, "shape", ())) > 0
