"""State that is no weight is compared between ranks, and with the checkpoint's."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

from ringleader.trainer import Data, UsageError
from ringleader.trainer.building.fingerprints import KEY, check_ranks, check_saved, fingerprints
from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.data.feed import Feed

layers = keras.layers


def adapted(layer, data):
    layer.adapt(data)
    return layer


def table(words):
    pairs = tf.lookup.KeyValueTensorInitializer(words, tf.range(len(words), dtype=tf.int64))
    return tf.lookup.StaticVocabularyTable(pairs, 1)


def of(**attributes):
    return json.loads(json.dumps(fingerprints(Inventory.of(attributes))))


@pytest.mark.parametrize(
    ("make", "one", "other"),
    [
        (lambda x: layers.StringLookup(vocabulary=x), ["a", "b"], ["b", "a"]),
        (lambda x: adapted(layers.IntegerLookup(), x), [1, 1, 2], [1, 2, 2]),
        (lambda x: adapted(layers.TextVectorization(), x), ["a b"], ["a c"]),
        (lambda x: adapted(layers.TextVectorization(output_mode="tf_idf"), x), ["a"], ["a", ""]),
        (table, ["a", "b"], ["b", "a"]),
        (layers.Discretization, [0.0, 1.0], [0.0, 1.01]),
        (lambda x: layers.Normalization(mean=x, variance=[1, 1]), [5e5, 0.1], [5e5, 2.0]),
    ],
)
def test_a_difference_is_refused_by_name(make, one, other):
    saved, same, changed = (of(inputs={"words": make(x)}) for x in (one, one, other))
    check_ranks([saved, same])
    check_saved(same, {KEY: saved})
    check_saved(changed, {})  # a checkpoint of the first release
    named = r"disagree on the (vocabulary|statistics) of inputs/words;"
    with pytest.raises(UsageError, match=f"ranks 0 and 2 {named}"):
        check_ranks([saved, same, changed])
    with pytest.raises(UsageError, match=f"the checkpoint and this process {named}"):
        check_saved(changed, {KEY: saved})


def test_statistics_count_unless_they_are_saved_or_differ_only_by_rounding():
    def with_mean(mean, kept=False):
        layer = adapted(layers.Normalization(), np.array([[mean - 1], [mean + 1]]))
        data = Data.from_arrays(np.ones((2, 1))).map(lambda x, _: layer(x))
        return fingerprints(
            Inventory.of({"scale": layer} if kept else {}), [Feed(data, "a", 0, False)]
        )

    check_ranks([with_mean(5), with_mean(5.00001)])
    assert not with_mean(5, kept=True)
    with pytest.raises(UsageError, match="statistics of normalization 1 in the maps of the a data"):
        check_ranks([with_mean(5), with_mean(5.1)])


def test_a_table_that_was_never_filled_cannot_be_exported():
    saved, empty = of(words=layers.StringLookup(vocabulary=["a"])), of(words=layers.StringLookup())
    check_saved(empty, {KEY: saved})
    with pytest.raises(UsageError, match="vocabulary of words"):
        check_saved(empty, {KEY: saved}, needs_all=True)


def test_a_bare_table_in_a_map_is_compared():
    def with_words(words):
        own = table(words)
        data = Data.from_arrays(np.array(words)).map(lambda word, _: own.lookup(word))
        return fingerprints(Inventory(), [Feed(data, "a", 0, False)])

    with pytest.raises(UsageError, match="lookup table 1 in the maps of the a data"):
        check_ranks([with_words(["a", "b"]), with_words(["b", "a"])])
