"""Data.paired: every item once an epoch, each with another that its position alone decides."""

import numpy as np
import pytest
import tensorflow as tf

from ringleader.trainer import Data, UsageError
from tests.fixtures.feeding import one_by_one, trained_on


def numbered(count):
    data = Data.from_index(count, lambda index, rng: {"id": index, "read": rng.random()})
    return data.map(lambda item, seed: item | {"map": tf.random.stateless_uniform([], seed)})


def test_an_item_meets_every_other_and_never_itself_at_any_rank_count():
    data = numbered(4).paired()
    first, second = trained_on(data, 1, 120)
    assert (np.sort(first["id"].reshape(30, 4)) == np.arange(4)).all()
    met = set(zip(first["id"], second["id"], strict=True))
    assert met == {(a, b) for a in range(4) for b in range(4) if a != b}
    assert len({*first["read"], *second["read"], *first["map"], *second["map"]}) == 4 * 120

    later = tf.nest.map_structure(lambda values: values[100:], (first, second))
    np.testing.assert_equal(trained_on(data, 4, 5, ranks=2, start=100), later)


def test_items_of_a_pair_may_differ_in_shape():
    data = Data.from_index(2, lambda index, rng: np.ones(index + 1), varying=True).paired()
    assert [(len(a), len(b)) for a, b in one_by_one(data)] == [(1, 2), (2, 1)]


def test_what_cannot_be_paired_is_refused():
    with pytest.raises(UsageError, match="at least two items, but has 1"):
        numbered(1).paired()
    for data in (numbered(4).expand(2), Data.from_dataset(tf.data.Dataset.range(4))):
        with pytest.raises(UsageError, match="needs random access, and must precede"):
            data.paired()
