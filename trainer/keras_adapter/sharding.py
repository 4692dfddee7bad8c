"""`shard`: this rank's part of the data, which must be the same data on every rank."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ringleader.configs.errors import ApiError
from ringleader.trainer.compat.autograph import unconverted
from ringleader.trainer.compat.tf_data import PipelineFacts
from ringleader.trainer.compat.tf_internals import is_deterministic
from ringleader.trainer.keras_adapter.checks.agreement import Agreement, CallSite
from ringleader.trainer.keras_adapter.checks.fingerprint import fingerprint, identity
from ringleader.trainer.keras_adapter.session import Session, current

# After how many elements the ranks compare a pipeline that must be read to be known.
_SAMPLES = (4, 16, 64)
_HARM = "so the shards may overlap and leave examples out"


def shard(data: Any) -> Any:
    """This rank's shard of the data: every `size()`-th element, starting at `rank()`.

    `data` is a tf.data.Dataset, an array, a list, or a tuple, list or dict of arrays. Shard file
    names where you can, so that a rank reads only its own files.

    The data and its order must be the same on every rank, so shuffle afterwards. After an unseeded
    split or shuffle, or with the order of `os.listdir` or a set, the shards overlap and validation
    rows get trained on. So the ranks compare their data, and warn at the next step:
    - Arrays, data frames and lists are compared by content; very large ones by an even sample, and
      a very large dict or set only by its length.
    - A Dataset is compared by its arrays, file names and seeds, without being read. An unseeded
      `shuffle`, or `deterministic=False`, is reported at once.
    - With a generator, a Python function, a random `filter` or a shuffle in `interleave`, its first
      64 elements are compared too. One field that agrees, such as the label, is enough.

    A seeded `shuffle` has a new order on each pass. If only one rank reads such a dataset before
    `shard`, that rank's order moves on, and no check notices.
    """
    session, site = current(), CallSite.here()
    session.has_sharded = True
    compared = session.world.size > 1 and tf.executing_eagerly()
    return _shard(session, data, session.agreement.new_key(site) if compared else None, site)


def _shard(session: Session, data: Any, key: Hashable | None, site: CallSite) -> Any:
    """Without a `key`, the ranks do not compare their data."""
    rank, size = session.world.rank, session.world.size
    if isinstance(data, tf.data.Dataset):
        watched = _note_pipeline(session, data, key, site) if key else data
        return watched.shard(size, rank) if size > 1 else data
    if isinstance(data, Mapping):
        return {
            name: _shard(session, part, key and (key, str(name)), site)
            for name, part in data.items()
        }
    if isinstance(data, tuple) or (isinstance(data, list) and data and _is_array(data[0])):
        parts = [
            None if part is None else _shard(session, part, key and (key, number), site)
            for number, part in enumerate(data)
        ]
        return tuple(parts) if isinstance(data, tuple) else parts
    if not (isinstance(data, list | range) or _is_array(data)):
        raise ApiError(
            f"trainer.shard takes a tf.data.Dataset, arrays or a list, not {type(data).__name__}; "
            "shard the items that it reads"
        )
    own = data[rank::size]
    if key:
        session.agreement.note(key, [fingerprint(data)], _complaint(site))
        session.shards.add(identity(own))
    return own


def pipeline_of(dataset: Any) -> PipelineFacts:
    """Nothing is known of one that cannot be looked into, as with a thousand stages in a row."""
    try:
        return PipelineFacts.of(dataset)
    except Exception:
        return PipelineFacts()


def _note_pipeline(session: Session, dataset: Any, key: Hashable, site: CallSite) -> Any:
    """Reading from it here would move its shuffles and generators on."""
    pipeline = pipeline_of(dataset)
    session.agreement.note(key, [fingerprint(pipeline.values)], _complaint(site))
    if pipeline.unseeded:
        session.warn(
            f"each rank shuffles the data in its own way before trainer.shard at {site.line}, "
            f"{_HARM}; shuffle after sharding"
        )
    elif pipeline.unordered and not is_deterministic():
        session.warn(
            f"the data comes to trainer.shard at {site.line} in no fixed order, {_HARM}; shard "
            "before the stage that has deterministic=False"
        )
    elif pipeline.opaque:
        return _sampled(session.agreement, dataset, key, site)
    return dataset


def _sampled(agreement: Agreement, dataset: Any, key: Hashable, site: CallSite) -> Any:
    """The same elements, of which the first are noted as they pass.

    Each rank may augment them in its own way, so one field that agrees shows the order to be equal.
    """
    rows: list[list[int]] = []

    def note(index: int, *fields: Any) -> np.int64:
        if index == len(rows):  # and not of a later pass
            rows.append([fingerprint(field) for field in fields])
            if len(rows) in _SAMPLES:
                telling = [column for column in zip(*rows, strict=True) if len(set(column)) > 1]
                agreement.note((key, len(rows)), map(fingerprint, telling), _complaint(site))
        return np.int64(index + 1)

    def tap(index: tf.Tensor, element: Any) -> Any:
        leaves = tf.nest.flatten(element, expand_composites=True)
        fields = [x for x in leaves if tf.is_tensor(x) and x.dtype.is_numpy_compatible]
        following = tf.cond(
            index < _SAMPLES[-1],
            lambda: tf.numpy_function(note, [index, *fields], tf.int64, stateful=False),
            lambda: index,
        )
        return tf.reshape(following, []), element

    # A stateful function would bar iterator checkpoints, and a stateless `map` is made parallel.
    return dataset.scan(np.int64(0), unconverted(tap))


def _complaint(site: CallSite) -> str:
    return (
        f"gave trainer.shard different data, or another order, at {site.line}, {_HARM}, and a "
        "split may train on its validation rows; give what is random before it one seed on all "
        "ranks, sort file names and sets, or shuffle after sharding"
    )


def _is_array(data: Any) -> bool:
    return len(getattr(data, "shape", ())) > 0
