"""What trainer/compat assumes of tf.data's stages and of the layers that adapt."""

import numpy as np
import pytest
import tensorflow as tf

from ringleader.trainer.compat import keras_preprocessing as internals
from ringleader.trainer.compat.tf_data import PipelineFacts
from ringleader.trainer.keras_adapter.checks.fingerprint import fingerprint

Dataset = tf.data.Dataset
ROWS = np.arange(9)


@pytest.fixture(params=["keras", "tf_keras"])
def layers(request):
    return pytest.importorskip(request.param).layers


def relaxed(dataset):
    options = tf.data.Options()
    options.deterministic = False
    return dataset.with_options(options)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: Dataset.from_tensor_slices({"x": np.roll(ROWS, n)}).batch(2),
        lambda n: Dataset.zip(Dataset.range(9), Dataset.range(9).shuffle(9, seed=n)),
        lambda n: Dataset.sample_from_datasets([Dataset.range(9), Dataset.range(3)], seed=n),
        lambda n: Dataset.range(9).skip(n),
        lambda n: Dataset.range(n, 9),
        lambda n: Dataset.range(9).map(lambda i: tf.gather(np.roll(ROWS, n), i)),
        lambda n: (lambda t: Dataset.range(9).map(lambda i: t[i]))(tf.constant(np.roll(ROWS, n))),
        lambda n: tf.data.TFRecordDataset(["a", "b"][:: 3 - 2 * n]),
        lambda n: tf.data.TextLineDataset(["a", "b"][:: 3 - 2 * n]),
    ],
)
def test_what_decides_a_pipelines_order_is_found_and_its_tuning_is_not(make):
    def found(n, buffer):
        return fingerprint(PipelineFacts.of(make(n).prefetch(buffer).cache(f"{buffer}")).values)

    assert found(1, buffer=1) == found(1, buffer=2) != found(2, buffer=1)


@pytest.mark.parametrize(
    ("make", "trait"),
    [
        (lambda d: d.shuffle(9, seed=0).map(lambda x: tf.random.uniform([]), 2), None),
        (relaxed, None),
        (lambda d: d.shuffle(9), "unseeded"),
        (lambda d: Dataset.sample_from_datasets([d, d]), "unseeded"),
        (lambda d: d.map(tf.abs, 2, deterministic=False), "unordered"),
        (lambda d: relaxed(d.map(tf.abs, 2)), "unordered"),
        (lambda d: Dataset.from_generator(list, tf.int64), "opaque"),
        (lambda d: d.map(lambda x: tf.numpy_function(abs, [x], tf.int64)), "opaque"),
        (lambda d: d.filter(lambda x: tf.random.uniform([]) < 0.8), "opaque"),
        (lambda d: d.flat_map(lambda x: Dataset.range(x).shuffle(9)), "opaque"),
        (lambda d: Dataset.from_tensor_slices(tf.ragged.constant([[1], []])), "opaque"),
        (lambda d: d.shard(2, 0).batch(2), "sharded"),
    ],
)
def test_a_pipelines_traits_are_found(make, trait):
    tf.random.set_seed(None)
    found = vars(PipelineFacts.of(make(Dataset.range(9))))
    assert [name for name, value in found.items() if value is True] == [trait] * bool(trait)


def test_a_lookup_makes_its_vocabulary_of_the_counts_that_it_holds(layers):
    text = layers.TextVectorization(output_mode="tf_idf")
    lookup = internals.inner_lookup(text)
    text.update_state(tf.constant([["b a b"], ["b"]]))
    tokens, occurrences, documents_with, documents = internals.token_counts(lookup)
    assert (tokens, [*occurrences], [*documents_with], documents) == (
        [b"a", b"b"],
        [1, 3],
        [1, 2],
        2,
    )
    before = fingerprint(internals.learned_state(lookup))
    more = internals.TokenCounts(tokens, np.array([5, 3]), np.array([3, 2]), 4)
    internals.set_token_counts(lookup, more)
    text.finalize_state()
    assert text.get_vocabulary() == ["[UNK]", "a", "b"]
    np.testing.assert_allclose(text([["a b"]])[0, 1:], np.log([1 + 4 / 4, 1 + 4 / 3]), 1e-6)
    assert fingerprint(internals.learned_state(lookup)) != before
    assert internals.counts_tokens(lookup)
    assert not internals.counts_tokens(layers.StringLookup(vocabulary=["a"]))


def test_a_normalization_uses_its_variables_only_once_it_is_finalized(layers):
    layer, x = layers.Normalization(), np.array([[1.0], [3.0]], "float32")
    assert internals.moment_variables(layer) == ()
    layer.adapt(x)
    assert internals.values_counted(layer) == 2 * layers.__name__.startswith("tf_keras")
    before = fingerprint(internals.learned_state(layer))
    for variable, value in zip(internals.moment_variables(layer), (1.0, 4.0), strict=True):
        variable.assign([value])
    assert np.ravel(layer(x)).tolist() == [-1, 1]
    layer.finalize_state()
    assert np.ravel(layer(x)).tolist() == [0, 1]
    assert fingerprint(internals.learned_state(layer)) != before


def test_a_layers_attributes_do_not_tell_how_many_rows_it_was_built_on(layers):
    def after(rows):
        layer = layers.Normalization(name="same")
        layer.adapt(np.ones((rows, 2), "float32"))
        return {k: str(x) for k, x in internals.attributes(layer).items() if "shape" in k}

    assert after(3) == after(4) != {}


def test_a_discretization_takes_its_edges_from_a_summary_of_any_length(layers):
    layer = layers.Discretization(num_bins=2)
    layer.adapt(np.array([3.0, 1.0]))
    assert internals.quantile_summary(layer).tolist() == [[1, 3], [1, 1]]
    before = fingerprint(internals.learned_state(layer))
    internals.set_quantile_summary(layer, np.array([range(1, 401), [1] * 400], "float32"))
    layer.finalize_state()
    assert layer.bin_boundaries == pytest.approx([200])
    assert fingerprint(internals.learned_state(layer)) != before
