"""A user's own tf.data.Dataset."""

import numpy as np
import pytest
import tensorflow as tf

from ringleader.cluster.guard.failures import summary
from ringleader.trainer import Data, UsageError
from ringleader.trainer.data.feed import Feed
from tests.fixtures.feeding import one_by_one, scored, trained_on

Dataset = tf.data.Dataset


def of_unknown_length(start, stop):
    return Dataset.range(start, stop).filter(lambda _: True)


def uneven(part, parts):
    return of_unknown_length(*{1: [(0, 10)], 2: [(0, 8), (8, 10)]}[parts][part])


@pytest.mark.parametrize(("ranks", "start"), [(1, 0), (3, 0), (2, 10**12 + 7)])
def test_a_repeatable_dataset_gives_one_stream_at_any_rank_count_and_start(ranks, start):
    found = trained_on(Data.from_dataset(Dataset.range(10)), 6, 4, ranks, start)
    assert found.tolist() == [(start + n) % 10 for n in range(24)]


def test_an_endless_dataset_goes_on_past_its_count():
    assert trained_on(Data.from_dataset(Dataset.counter(), count=3), 2, 4).tolist() == [*range(8)]


def test_each_rank_trains_on_its_own_part_and_starts_it_again_when_it_runs_out():
    found = trained_on(Data.from_dataset(uneven, count=10), 5, 4, ranks=2).reshape(5, 2, 2)
    assert found[:, 0].ravel().tolist() == [*range(8), 0, 1]
    assert found[:, 1].ravel().tolist() == [8, 9] * 5


@pytest.mark.parametrize(("each", "ranks"), [(3, 2), (4, 3), (16, 1)])
def test_scoring_counts_each_example_once(each, ranks):
    assert scored(Data.from_dataset(uneven, count=10), each, ranks).tolist() == [*range(10)]


def test_maps_copies_text_and_varying_shapes_work_on_a_dataset():
    dataset = Dataset.range(1, 4).map(lambda n: (tf.ones((n, 2)), tf.strings.as_string(n)))
    data = Data.from_dataset(dataset).expand(2).map(lambda x, _: {"x": x[0], "name": x[1]})
    assert Feed(data, "test", 0, False).spec(1)["x"].shape.as_list() == [1, None, 2]
    found = [(len(item["x"]), item["name"]) for item in one_by_one(data)]
    assert found == [(n, str(n).encode()) for n in (1, 1, 2, 2, 3, 3)]


def test_an_error_in_the_pipeline_says_whose_it_is():
    dataset = Dataset.from_tensor_slices(["1"] * 40 + ["x"]).map(tf.strings.to_number)
    with pytest.raises(tf.errors.InvalidArgumentError) as raised:
        scored(Data.from_dataset(dataset))
    assert "in the test dataset" in summary(raised.value)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: Data.from_dataset(of_unknown_length(0, 3)), "needs count="),
        (lambda: Data.from_dataset(np.ones(3)), "not ndarray"),
        (lambda: Data.from_dataset(Dataset.range(3)).subset([0]), "take and skip"),
        (lambda: scored(Data.from_dataset(uneven, count=12)), "ended after 10 .* count=10"),
        (lambda: scored(Data.from_dataset(Dataset.range(0), count=2)), "test data is empty"),
        (
            lambda: trained_on(Data.from_dataset(lambda n, _: Dataset.range(1 - n)), 1, 2, 2),
            "shard of the train dataset is empty",
        ),
    ],
)
def test_mistakes_are_refused(use, message):
    with pytest.raises(UsageError, match=message):
        use()
