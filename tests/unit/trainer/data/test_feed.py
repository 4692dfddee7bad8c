"""From Data to batches: maps, copies, varying shapes, and errors that name their example."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from ringleader.cluster.guard.failures import summary
from ringleader.configs.errors import ApiError, DataError
from ringleader.trainer import Data, UsageError
from ringleader.trainer.data.feed import Feed
from tests.fixtures.feeding import one_by_one, scored, trained_on


def draw(name):
    return lambda example, seed: example | {name: tf.random.stateless_uniform([], seed)}


def drawing(count, copies):
    data = Data.from_index(count, lambda index, rng: {"id": index, "read": rng.random()})
    return data.map(draw("item")).expand(copies).map(draw("copy"))


@settings(derandomize=True, deadline=None, database=None, max_examples=8)
@given(
    st.integers(1, 9), st.integers(1, 4), st.integers(2, 3), st.integers(3, 8), st.integers(0, 40)
)
def test_examples_and_draws_depend_on_neither_ranks_nor_start(count, copies, ranks, batch, start):
    data = drawing(count, copies)
    alone = trained_on(data, 1, start + 3 * batch)
    found = trained_on(data, 3, batch, ranks, start)
    np.testing.assert_equal(found, {name: values[start:] for name, values in alone.items()})


def test_copies_share_the_earlier_draws_and_all_other_draws_differ():
    found = {k: v.reshape(10, 3) for k, v in trained_on(drawing(5, 3), 5, 6).items()}
    assert sorted(found["id"][:5, 0]) == sorted(found["id"][5:, 0]) == list(range(5))
    for name in ("id", "read", "item"):
        assert (found[name] == found[name][:, :1]).all()
    assert len({*found["read"].flat, *found["item"].flat, *found["copy"].flat}) == 10 + 10 + 30


def test_an_item_is_read_once_for_all_its_copies():
    reads = []
    data = Data.from_index(6, lambda index, rng: reads.append(index) or index).expand(4)
    assert scored(data, each=8).tolist() == np.repeat(range(6), 4).tolist()
    assert reads == [0, *range(6)]  # the first tells the types


def test_a_late_start_reads_only_its_own_batch():
    reads = []
    data = Data.from_index(1000, lambda index, rng: reads.append(index) or index)
    found = trained_on(data, 1, 8, start=10**12 + 500)
    expected = np.random.default_rng([0, 10**9]).permutation(1000)[500:508].tolist()
    assert found.tolist() == reads[1:] == expected


def test_items_of_varying_shape_are_cropped_for_training_and_scored_whole():
    data = Data.from_index(5, lambda index, rng: np.full((3 + index, 2), index), varying=True)
    crops = data.expand(2).map(lambda x, seed: tf.image.stateless_random_crop(x, (2, 2), seed))
    assert Feed(data, "test", 0, False).varying and not Feed(crops, "test", 0, False).varying
    assert [item.shape for item in one_by_one(data)] == [(n, 2) for n in range(3, 8)]
    assert scored(crops, 3, ranks=2)[:, 0, 0].tolist() == np.repeat(range(5), 2).tolist()
    with pytest.raises(ApiError, match=r"several shapes, such as \[\d, 2\] .* Data.padded"):
        trained_on(data, 1, 4)


@pytest.mark.parametrize("copies", [1, 3])
def test_small_and_large_items_of_varying_shape_arrive_whole(copies):
    sizes = [3, 0, 50_000, 1, 70_000, 2, 300_000, 4, 5]

    def sums(item, _):
        return tf.reduce_sum(item["x"][:, 1]), tf.strings.reduce_join(item["text"])

    def read(index, _):
        return {"x": np.arange(sizes[index] * 2).reshape(-1, 2), "text": ["a"] * (index + 1)}

    totals, texts = scored(Data.from_index(9, read, varying=True).expand(copies).map(sums), 8)
    assert totals.tolist() == np.repeat(np.square(sizes), copies).tolist()
    assert list(map(len, texts)) == np.repeat(range(1, 10), copies).tolist()


def test_types_suit_keras_and_bytes_stay_whole():
    arrays = (np.ones(2), np.arange(2, dtype=">i2"), [b"a\0", b"\0"], np.array(["é", "b"]))
    real, whole, raw, text = scored(Data.from_arrays(arrays))
    assert (real.dtype, whole.dtype, whole.tolist()) == (np.float32, np.int16, [0, 1])
    assert (raw.tolist(), text.tolist()) == ([b"a\0", b"\0"], ["é".encode(), b"b"])


def test_a_reader_may_reuse_its_buffer():
    buffer = np.zeros(1, np.int32)
    data = Data.from_index(4, lambda index, rng: buffer.fill(index) or buffer)
    assert scored(data)[:, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("items", "expected"),
    [(slice(-3, None), [7, 8, 9]), ([5, 0], [5, 0]), (np.arange(10) % 4 == 0, [0, 4, 8])],
)
def test_a_subset_keeps_the_chosen_items(items, expected):
    assert scored(Data.from_arrays(np.arange(10)).subset(items)).tolist() == expected


def test_a_subset_of_arrays_is_copied_directly_into_the_batches_that_a_pipeline_gives():
    arrays = {"x": np.random.default_rng(0).random((10, 3)), "name": list("abcdefghij")}
    data = Data.from_arrays(arrays).subset([8, 1, 5, 2, 7])
    assert Feed(data, "train", 0, True).only_copies
    found, piped = trained_on(data, 4, 3), trained_on(data.map(lambda row, _: row), 4, 3)
    for name in arrays:
        np.testing.assert_array_equal(found[name], piped[name], strict=True)


@pytest.mark.parametrize("each", [1, 4])
@pytest.mark.parametrize("odd", [{"x": [1, 2]}, {"x": 0.5}, {"y": 1}, None, {"x": [[1], []]}])
def test_an_item_unlike_the_others_is_named(odd, each):
    data = Data.from_index(8, lambda index, rng: odd if index == 6 else {"x": index})
    with pytest.raises(DataError, match=r"^item 6"):
        scored(data, each)


@pytest.mark.parametrize("error", [KeyError("gone"), StopIteration(), SystemExit(0)])
def test_a_readers_exception_names_its_item(error):
    def read(index, rng):
        if index == 5:
            raise error
        return index

    with pytest.raises((KeyError, RuntimeError)) as raised:
        trained_on(Data.from_index(8, read).subset(slice(2, None)), 4, 2)
    assert type(error).__name__ in summary(raised.value)
    assert summary(raised.value).endswith("while reading item 5")


@pytest.mark.parametrize("copies", [1, 3])
def test_a_failing_map_names_its_item(copies):
    data = Data.from_arrays(["1", "2", "3", "4", "five", "6"]).expand(copies)
    with pytest.raises(tf.errors.InvalidArgumentError) as raised:
        trained_on(data.map(lambda text, _: tf.strings.to_number(text)), 9, 2)
    assert summary(raised.value).endswith("in item 4 of the train data")


@pytest.mark.parametrize(
    ("route", "kind"),
    [
        ("reader", DataError),
        ("reader", ApiError),
        ("worker", DataError),
        ("py_function", DataError),
        ("numpy_function", ApiError),
        ("generator", DataError),
        ("tracing", ApiError),
    ],
)
def test_an_errors_type_survives_its_way_to_the_loop(route, kind):
    def read(index, rng=None):
        if index == 5:
            raise kind("it is upside down")
        return index

    def in_map(wrapper):
        return numbers.map(lambda x, _: tf.reshape(wrapper(read, [x], tf.int64), []))

    numbers, spec = Data.from_arrays(np.arange(8)), tf.TensorSpec([], tf.int64)
    stream = tf.data.Dataset.from_generator(lambda: map(read, range(8)), output_signature=spec)
    routes = {
        "reader": lambda: Data.from_index(8, read),
        "worker": lambda: Data.from_index(8, read, workers=1),
        "py_function": lambda: in_map(tf.py_function),
        "numpy_function": lambda: in_map(tf.numpy_function),
        "generator": lambda: Data.from_dataset(stream, count=8),
        "tracing": lambda: numbers.map(lambda x, _: read(5)),
    }
    with pytest.raises(kind, match="it is upside down") as raised:
        scored(routes[route](), 4)
    assert route in ("generator", "tracing") or "item 5" in summary(raised.value)


@pytest.mark.parametrize(
    ("last", "kind"),
    [(ApiError("two\nlines"), ApiError), (KeyError("gone"), tf.errors.UnknownError)],
)
def test_an_error_that_a_py_function_has_handled_does_not_hide_the_one_that_it_raises(last, kind):
    def fail(_):
        try:
            raise DataError("handled")
        except DataError as error:
            raise last from error

    with pytest.raises(kind, match=last.args[0]):
        scored(Data.from_arrays([0]).map(lambda x, _: tf.numpy_function(fail, [x], tf.int64)), 1)


def test_a_map_that_draws_without_its_seed_gets_one_warning(capsys):
    data = Data.from_arrays(np.ones(4)).map(lambda x, seed: x + tf.random.normal([]))
    feed = Feed(data, "train", 0, True)
    assert feed.spec(2) != feed.spec(3)
    assert capsys.readouterr().err.count("draws with tf.random (RandomStandardNormal)") == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Data.from_arrays({"x": [1, 2], "y": [1]}), "one row for each example"),
        (lambda: Data.from_arrays([{"x": 1}]), "numbers or text, not dict"),
        (lambda: Data.from_index(2.5, print), "count must be a whole number"),
        (lambda: Data.from_index(2, print, workers=-1), "workers must be a whole number"),
        (lambda: Data.from_arrays([1]).expand(0), "at least 1"),
        (lambda: Data.from_arrays([1]).subset([1]), "indices from 0 to 0"),
        (lambda: Feed(Data.from_arrays([]), "train", 0, True), "the train data is empty"),
    ],
)
def test_mistakes_are_refused(make, message):
    with pytest.raises(UsageError, match=message):
        make()


def test_an_error_in_a_burst_of_batches_waits_for_its_turn():
    def plan():
        yield from np.arange(6).reshape(3, 2)
        raise KeyError("the fourth")

    batches = Feed(Data.from_arrays(np.arange(6)), "test", 0, False).batches(plan(), 2)
    assert [next(batches).numpy().tolist() for _ in range(3)] == [[0, 1], [2, 3], [4, 5]]
    with pytest.raises(KeyError, match="the fourth"):
        next(batches)
