from types import SimpleNamespace

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from ringleader.trainer import Data, UsageError
from ringleader.trainer.building.loading import find_split
from tests.fixtures.feeding import scored, trained_on

X = np.arange(37, dtype=np.float32)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def scaled(factor, x=X, key=""):
    return Data.from_arrays(x).precompute(lambda batch: {"y": batch * factor}, key)


def test_ranks_get_the_rows_of_the_examples_that_they_would_have_read():
    expected = 2 * trained_on(Data.from_arrays(X), steps=8, batch=7)
    found = trained_on(scaled(2.0), steps=8, batch=7, ranks=2)
    np.testing.assert_array_equal(found["y"], expected)


def test_results_are_kept_until_the_key_changes_or_they_are_damaged(cache):
    def in_python(factor, key=""):
        def times(batch):
            product = tf.numpy_function(lambda x: x * factor, [batch], tf.float32)
            return {"y": tf.ensure_shape(product, batch.shape)}

        return Data.from_arrays(X).precompute(times, key)

    scored(in_python(2.0), each=37)
    [middle] = cache.rglob("1.safetensors")
    middle.write_bytes(middle.read_bytes()[:-4])
    found = scored(in_python(3.0), each=37)["y"]  # other Python, which only a key could tell
    np.testing.assert_array_equal(found, X * np.where(X // 16 == 1, 3, 2))
    np.testing.assert_array_equal(scored(in_python(3.0, key="new"), each=37)["y"], 3 * X)


def test_no_source_is_served_anothers_results(tmp_path, cache):
    def from_hdf5(x):
        with h5py.File(path := tmp_path / f"{x[-1]}.h5", "w") as file:
            file["x"] = x
        return Data.from_hdf5(path).map(lambda item, _: item["x"])

    def from_index(x):
        return Data.from_index(len(x), lambda index, _: x[index])

    def same(batch):
        return {"y": tf.nest.flatten(batch)[0]}

    other = np.r_[X[:-1], np.float32(-1)]
    for make in (
        from_hdf5,
        from_index,
        lambda x: from_index(x).subset(slice(None)),
        lambda x: Data.from_arrays(x).paired(),
        lambda x: from_index(x).precompute(same),
    ):
        for x in (X, other):
            np.testing.assert_array_equal(scored(make(x).precompute(same), each=37)["y"], x)
    before = set(cache.rglob("*"))
    scored(from_index(other).precompute(same), each=37)
    assert set(cache.rglob("*")) == before


def test_other_code_in_the_function_or_in_a_map_is_noticed():
    for factor, added in ((2.0, 0.0), (3.0, 0.0), (3.0, 1.0)):
        data = Data.from_arrays(X).map(lambda x, _, added=added: x + added)
        found = scored(data.precompute(lambda x, factor=factor: {"y": x * factor}), each=37)
        np.testing.assert_array_equal(found["y"], (X + added) * factor)


def test_other_branches_tables_and_variables_of_maps_are_noticed():
    def results(transform):
        return scored(Data.from_arrays(X).map(transform).precompute(lambda x: {"y": x}), 37)["y"]

    for one, other in ((tf.sin, tf.cos), (tf.cos, tf.sin)):
        found = results(lambda x, _, one=one, other=other: one(x) if x < 9 else other(x))
        np.testing.assert_allclose(found, np.where(X < 9, one(X), other(X)), atol=1e-6)
    for value in (1, 2):
        factor, lookup = tf.Variable(float(value)), keras.layers.IntegerLookup(vocabulary=[value])
        np.testing.assert_array_equal(results(lambda x, _, by=factor: x * by), X * value)
        found = results(lambda x, _, lookup=lookup: lookup(tf.cast(x, tf.int64)))
        np.testing.assert_array_equal(found, value == X)


def test_each_split_has_its_own_draws():
    def data(_):
        return Data.from_index(16, lambda _, rng: rng.random()).precompute(lambda x: {"y": x})

    task = SimpleNamespace(data=data)
    found = [scored(find_split(task, split), 16)["y"] for split in ("train", "validation", "test")]
    assert len(np.unique(found)) == 48


def test_splits_that_differ_only_in_python_share_nothing():
    def data(split):
        def length(_):
            return {"y": tf.fill([16], tf.numpy_function(lambda: len(split), [], tf.int64))}

        return Data.from_arrays(X).precompute(length)

    for split in ("validation", "test"):
        found = scored(find_split(SimpleNamespace(data=data), split), each=37)
        assert set(found["y"]) == {len(split)}


def test_other_weights_and_other_arrays_are_noticed():
    factor = tf.Variable(2.0)
    data = scaled(factor)
    scored(data, each=37)
    factor.assign(5.0)
    np.testing.assert_array_equal(scored(data, each=37)["y"], 5 * X)
    np.testing.assert_array_equal(scored(scaled(factor, -X), each=37)["y"], -5 * X)


def test_equal_weights_share_their_results(cache):
    def with_own(weights):
        return Data.from_arrays(X).precompute(lambda batch: {"y": batch * tf.add_n(weights)})

    for data in [with_own([tf.Variable(float(n)) for n in range(20)]) for _ in range(2)]:
        scored(data, each=37)
    assert len(list(cache.rglob("0.safetensors"))) == 1


def test_a_replaced_image_and_another_subset_are_noticed(tmp_path):
    def first_pixels(item):
        images = Data.from_images(tmp_path / "images", size=1).subset([item])
        return scored(images.precompute(lambda batch: {"x": batch["image"][:, 0, 0, 0]}))["x"]

    (tmp_path / "images").mkdir()
    for name, grey in (("a.png", 10), ("b.png", 20)):
        Image.new("L", (4, 4), grey).save(tmp_path / "images" / name)
    assert (first_pixels(0), first_pixels(1)) == (10, 20)
    Image.new("L", (4, 4), 30).save(tmp_path / "images/a.png")
    assert first_pixels(0) == 30


def test_what_cannot_be_kept_is_refused(cache):
    with pytest.raises(UsageError, match="one row for each example"):
        scored(Data.from_arrays(X).precompute(lambda batch: {"y": batch[:3]}))
    cache.write_text("not a folder")
    with pytest.raises(UsageError, match="set XDG_CACHE_HOME"):
        scored(scaled(2.0))
