"""The label of each item of a pipeline, for Data.balanced."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from ringleader.configs.errors import ApiError
from ringleader.trainer.data.feed import Feed, Pipeline
from ringleader.trainer.data.maps import Transform, Unseeded, seeded_count
from ringleader.trainer.data.sources.source import Nest, Source

MOST_READ = 100_000  # items, which every rank reads before its first step
_BATCH = 64
_REMEDY = "pass one for each item, as in balanced(labels)"


def item_labels(source: Source, maps: tuple[Transform, ...]) -> np.ndarray:
    """As the maps leave them, which may merge classes."""
    stored, count = source.labels(), source.count
    if stored is not None and not seeded_count(maps):
        return stored
    seen: list[tf.Tensor | None] = []

    def first(item: Nest) -> Nest:
        seen.append(_label(item, source.paired))
        return item

    def last(example: Nest) -> tf.Tensor:
        seen.append(label := _label(example, source.paired))
        if label is None:
            raise ApiError(
                'Data.balanced finds no labels, since an example has no field "label" and is no '
                f"pair (x, y); {_REMEDY}"
            )
        return label

    # A bad example takes its stand-in's label, and is reported when training meets it.
    only = Pipeline(source, (Unseeded(first), *maps, Unseeded(last)))
    feed = Feed(only, "train", seed=0, shuffled=False, allowance=1)
    feed.spec(1)  # which traces the maps
    if stored is not None and seen[0] is seen[1]:
        return stored
    if count > MOST_READ:
        raise ApiError(
            f"Data.balanced would have to read all {count:,} items for their labels, and reads at "
            f"most {MOST_READ:,}; {_REMEDY}"
        )
    plan = (np.arange(first, first + _BATCH) % count for first in range(0, count, _BATCH))
    return np.concatenate([batch.numpy() for batch in feed.batches(plan, _BATCH)])[:count]


def _label(example: Nest, paired: bool) -> tf.Tensor | None:
    if isinstance(example, Mapping):
        return example.get("label")
    if not (isinstance(example, tuple) and len(example) == 2):
        return None
    if tf.is_tensor(example[1]):
        return example[1]
    return _label(example[0], False) if paired else None  # the partner is drawn without weights
