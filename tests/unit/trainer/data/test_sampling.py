"""Mixing, weighting, bucketing and padding, as the ranks of a run would read them."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from ringleader.configs.errors import DataError
from ringleader.trainer import Data, UsageError
from ringleader.trainer.building.sampling import check_ranks, facts
from ringleader.trainer.data.digests import table_digests
from ringleader.trainer.data.feed import Feed
from ringleader.trainer.data.sampling.padding import padded_globally
from tests.fixtures.feeding import one_by_one, scored, trained_on


def numbers(first, stop):
    return Data.from_arrays(np.arange(first, stop))


def drawn(data, count, batch=1, seed=0, start=0):
    """The stored items at these positions, without reading them."""
    order = Feed(data, "train", seed, True, batch_size=batch).order
    return order.items(np.arange(start, start + count))


def assert_whole_passes(found, items):
    """Returns how many different ones there are."""
    passes = found[: len(found) // len(items) * len(items)].reshape(-1, len(items))
    assert len(passes) and (np.sort(passes) == items).all()
    return len(np.unique(passes, axis=0))


def test_a_mix_has_its_proportions_in_every_epoch_and_goes_through_each_set():
    data = Data.mix([numbers(0, 30), numbers(100, 108), numbers(900, 905)], [0.7, 0.3, 0], count=20)
    found = trained_on(data, 20, 10)
    assert len(data) == 20 and found.max() < 900
    epochs = (found >= 100).reshape(10, 20)
    assert epochs.sum(1).tolist() == [6] * 10 and len(np.unique(epochs, axis=0)) == 10
    assert assert_whole_passes(found[found < 100], range(30)) == 4
    assert assert_whole_passes(found[found >= 100], range(100, 108)) == 7


def test_a_mix_without_weights_has_each_example_once_in_an_epoch():
    data = Data.mix([numbers(0, 9000), numbers(0, 3), numbers(0, 1234)])
    assert assert_whole_passes(drawn(data, 3 * 10237), range(10237)) == 3


def test_sets_of_one_size_are_shuffled_differently_and_a_mix_may_be_mixed():
    inner = Data.mix([numbers(0, 50), numbers(50, 100)])
    found = trained_on(Data.mix([inner, numbers(100, 110)], [1, 1], 200), 4, 50)
    assert_whole_passes(found[found < 100], range(100))
    assert (found[found < 50] != found[(found >= 50) & (found < 100)] - 50).any()


def test_each_set_keeps_its_source_and_its_maps_and_all_draws_differ():
    def draw(name):
        return lambda example, seed: example | {name: tf.random.stateless_uniform([], seed)}

    texts = Data.from_arrays(["1", "2"]).map(lambda x, _: {"x": tf.strings.to_number(x)})
    rows = Data.from_index(3, lambda index, _: np.full(index + 1, 10.0), varying=True)
    sums = rows.map(lambda x, _: {"x": tf.reduce_sum(x)})
    data = Data.mix([texts.map(draw("own")), sums.map(draw("own"))]).map(draw("later"))
    assert scored(data)["x"].tolist() == [1, 2, 10, 20, 30]
    found = trained_on(data, 2, 5)
    assert sorted(found["x"]) == [1, 1, 2, 2, 10, 10, 20, 20, 30, 30]
    assert len({*found["own"], *found["later"]}) == 20


def test_a_very_rare_set_that_reads_ahead_does_not_hold_up_a_mix():
    rare = Data.from_index(2, lambda index, _: -1, workers=1)
    found = trained_on(Data.mix([numbers(0, 8), rare], [1, 1e-15]), 4, 5)
    assert (found == -1).sum() == 1


def test_the_vocabulary_of_a_set_is_seen():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7]), 0)
    words = Data.from_arrays(["a"]).map(lambda x, _: table.lookup(x))
    alone, mixed = (
        [digest for x in Feed(data, "train", 0, True).traces for _, digest in table_digests(x)]
        for data in (words, Data.mix([words, Data.from_arrays(np.ones(1, np.int32))]))
    )
    assert len(alone) == 1 and mixed == alone


def test_an_odd_item_of_a_mix_is_named_with_its_set():
    odd = Data.from_index(4, lambda index, _: 0.5 if index == 2 else index)
    with pytest.raises(DataError, match=r"^item 2 \(set 1 of the mix\) is float32"):
        scored(Data.mix([numbers(0, 3), odd]), 1)


def test_weighted_draws_follow_the_weights_and_are_fresh_in_every_epoch():
    weights = np.random.default_rng(1).random(40) ** 2
    weights[[0, 17, 39]] = 0
    epochs = drawn(numbers(0, 40).weighted(weights), 40 * 500).reshape(500, 40)
    counts = np.array([np.bincount(epoch, minlength=40) for epoch in epochs])
    expected = 40 * weights / weights.sum()
    assert np.abs(counts - expected).max() < 2
    np.testing.assert_allclose(counts.mean(0), expected, atol=0.1)
    assert not counts[:, weights == 0].any() and len(np.unique(counts, axis=0)) > 450


LABELS = np.random.default_rng(2).permutation(np.repeat([4, 0, 9], [50, 8, 2]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Data.from_arrays({"label": LABELS}).balanced(),
        lambda: Data.from_arrays((LABELS, np.eye(10)[LABELS])).balanced(),
        lambda: Data.from_arrays({"label": [1, 1, *LABELS]}).subset(slice(2, None)).balanced(),
        lambda: Data.from_index(60, lambda index, _: {"label": str(LABELS[index])}).balanced(),
        lambda: numbers(0, 60).balanced(LABELS),
        lambda: (
            Data.from_arrays({"label": np.arange(60)})
            .map(lambda x, _: {"label": tf.gather(LABELS, x["label"])})
            .balanced()
        ),
    ],
)
def test_balanced_classes_come_equally_often_and_all_their_items_in_time(make):
    epochs = drawn(make(), 60 * 40).reshape(40, 60)
    for label in (0, 4, 9):
        assert np.abs((LABELS[epochs] == label).sum(1) - 20).max() <= 1
    assert len(np.unique(epochs)) == 60


def test_labels_that_the_maps_leave_alone_need_no_reading():
    labels = np.arange(200_000) < 10
    data = Data.from_arrays({"x": labels, "label": labels}).map(lambda x, _: x | {"x": 0})
    assert labels[drawn(data.balanced(), 200_000)].mean() == pytest.approx(0.5, abs=1e-4)


def test_precomputed_examples_keep_their_sampling(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    mix = Data.mix([numbers(0, 9).map(lambda x, _: -x), numbers(10, 30)], [3, 1], count=12)
    found = trained_on(mix.precompute(lambda batch: {"twice": 2 * batch}), 4, 6)
    assert (found["twice"] == 2 * trained_on(mix, 4, 6)).all()


def test_folders_mix_only_if_their_classes_agree(tmp_path):
    for name, side in {"a/cat/1": 2, "a/dog/1": 3, "a/dog/2": 3, "b/dog/1": 5}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (side, side), "white").save(tmp_path / f"{name}.png")
    first = Data.from_images(tmp_path / "a").balanced()
    with pytest.raises(DataError, match=r"sets 0 and 1 of Data\.mix differ in cat"):
        Data.mix([first, Data.from_images(tmp_path / "b")])
    second = Data.from_images(tmp_path / "b", size=4, classes=first.classes)
    found = scored(Data.mix([first, second]).padded())
    assert found["label"].tolist() == [0, 1, 1, 1]
    assert (found["image"] == 255).all(3).sum((1, 2)).tolist() == [4, 9, 9, 16]


LENGTHS = np.random.default_rng(3).permutation(
    np.repeat([3, 9, 10, 19, 20, 70], [5, 24, 9, 9, 1, 2])
)
BUCKETS = (LENGTHS >= 10).astype(int) + (LENGTHS >= 20)


def test_a_batch_is_of_one_bucket_and_no_item_is_lost_or_favoured():
    batches = drawn(numbers(0, 50).bucketed(LENGTHS, [10, 20, 500]), 50 * 80, 8).reshape(-1, 8)
    assert (BUCKETS[batches] == BUCKETS[batches[:, :1]]).all()
    for bucket in range(3):
        own = batches[BUCKETS[batches] == bucket]
        assert assert_whole_passes(own, np.flatnonzero(bucket == BUCKETS)) > 1
    assert np.abs(np.bincount(batches.flat) - 80).max() <= 3
    assert len(np.unique(batches[:14])) == 50


def test_buckets_keep_the_weights_of_a_mix_and_of_its_sets():
    weights = np.where(BUCKETS[:20] == 1, 0, np.arange(20) + 1)
    mix = Data.mix([numbers(0, 20).weighted(weights), numbers(0, 30)], [3, 1])
    batches = drawn(mix.bucketed(LENGTHS, [10, 20]), 60_000, 6).reshape(-1, 6)
    assert (BUCKETS[batches] == BUCKETS[batches[:, :1]]).all()
    expected = [*(0.75 * weights / weights.sum()), *[0.25 / 30] * 30]
    np.testing.assert_allclose(np.bincount(batches.flat) / 60_000, expected, rtol=0.1)


def test_a_bad_examples_stand_in_is_of_its_bucket():
    def read(index, _):
        if index == 7:
            raise ValueError("it is torn")
        return np.full(1 + index % 2, index)

    data = Data.from_index(16, read, varying=True).bucketed(1 + np.arange(16) % 2, [2])
    feed = Feed(data, "train", 0, True, allowance=1, batch_size=4)
    batches = list(feed.batches(np.arange(16).reshape(4, 4), 4))
    assert {x for batch in batches for x in batch.numpy().flat} == set(range(16)) - {7}


SAMPLED = {
    "mix": lambda: Data.mix([numbers(0, 20).balanced(BUCKETS[:20]), numbers(20, 50)], [1, 2]),
    "weighted": lambda: numbers(0, 50).weighted(LENGTHS).expand(2),
    "bucketed": lambda: numbers(0, 50).weighted(LENGTHS).bucketed(LENGTHS, [10]).expand(2),
}


@pytest.mark.parametrize("name", SAMPLED)
def test_draws_follow_from_seed_and_position_alone(name):
    make = SAMPLED[name]
    whole = drawn(make(), 600, 6, start=6 * 10**11)
    assert (drawn(make(), 300, 6, start=6 * 10**11 + 300) == whole[300:]).all()
    assert (drawn(make(), 600, 6, seed=1, start=6 * 10**11) != whole).mean() > 0.8
    assert (trained_on(make(), 9, 6, ranks=2, start=18) == trained_on(make(), 12, 6)[18:]).all()


@pytest.mark.parametrize("name", SAMPLED)
def test_scoring_takes_each_example_once_and_in_order(name):
    found = scored(SAMPLED[name](), 16)
    assert found.tolist() == np.repeat(range(50), 1 if name == "mix" else 2).tolist()


def test_padding_rounds_up_each_axis_that_varies_and_no_other():
    def read(index, _):
        image, words = np.ones((index + 1, 5 - index, 3), np.uint8), ["a"] * (2 * index + 1)
        return {"image": image, "words": words, "seen": np.ones(index, bool), "label": index}

    def with_channels(x, _):
        return x | {"image": tf.ensure_shape(x["image"], [None, None, 3])}

    data = Data.from_index(3, read, varying=True).padded(4).map(with_channels)
    found = scored(data, 3)
    assert (found["image"].shape, found["label"].tolist()) == ((3, 4, 8, 3), [0, 1, 2])
    assert found["image"][1, :2, :4].all() and found["image"][1].sum() == 2 * 4 * 3
    assert found["words"][1].tolist() == [b"a"] * 3 + [b""] * 5
    assert found["seen"].tolist() == np.tri(3, 4, -1, bool).tolist()


def test_a_share_is_padded_to_the_longest_of_any_rank_along_each_axis():
    share = {"image": tf.ones([2, 1, 3], tf.uint8), "words": tf.fill([2, 1], "a")}
    found = padded_globally(share, lambda own: [[[2, 1], [1]], own, [[1, 4], [2]]])
    assert found["image"].numpy().tolist() == [[[1, 1, 1, 0], [0] * 4]] * 2
    assert found["words"].numpy().tolist() == [[b"a", b""]] * 2


def test_sets_of_different_shapes_and_a_dataset_can_be_padded():
    mix = Data.mix([Data.from_arrays(np.ones((1, 1))).padded(2), Data.from_arrays(np.ones((1, 3)))])
    assert [x.tolist() for x in one_by_one(mix)] == [[1, 0], [1, 1, 1, 0]]
    stream = Data.from_dataset(tf.data.Dataset.range(1, 4).map(lambda n: (tf.ones([n]),)))
    assert scored(stream.padded(), 3)[0].tolist() == np.tri(3).tolist()


def test_mapped_pairs_are_balanced_by_their_first_item():
    items = Data.from_arrays({"x": np.arange(4)}).map(lambda x, _: x | {"label": x["x"] // 3})
    assert (drawn(items.paired().balanced(), 40) == 3).sum() == 20


def test_every_change_of_sampling_is_noticed_but_not_the_scale_of_weights():
    def of(data):
        return facts(Feed(data, "train", 0, True))

    a, b = numbers(0, 3), numbers(0, 4)
    variants = [a, a.padded(), a.padded(2), a.weighted([1, 2, 3]), a.weighted([1, 3, 2])]
    variants += [a.bucketed([1, 2, 3], [2]), a.bucketed([1, 2, 3], [3])]
    variants += [Data.mix([a, b], [1, 1]), Data.mix([b, a], [1, 1]), Data.mix([a, b], [1, 2])]
    variants += [Data.mix([a.weighted([1, 2, 3]), b], [1, 1])]
    assert len({repr(of(x)) for x in variants}) == len(variants)
    check_ranks([of(a.weighted([1, 2, 3])), of(a.weighted([0.1, 0.2, 0.3]))])
    with pytest.raises(UsageError, match="ranks 0 and 1 sample the train data differently"):
        check_ranks([of(variants[3]), of(variants[4])])


TWO = Data.from_arrays([0, 1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: TWO.weighted([1, -1]), "the weight of item 1 is -1"),
        (lambda: TWO.weighted([np.nan, 1]), "the weight of item 0 is nan"),
        (lambda: TWO.weighted([1, np.inf]), "the weight of item 1 is inf"),
        (lambda: TWO.weighted([1, 2, 3]), "each of its 2 items, but has 3"),
        (lambda: TWO.weighted({0: 1, 1: 2}), "but has a dict"),
        (lambda: TWO.balanced(["cat", None]), "item 1 has no label"),
        (lambda: TWO.weighted([0, 0]), "all zero"),
        (lambda: TWO.weighted([1, 1]).balanced(), "multiply their weights"),
        (lambda: TWO.weighted([1, 1]).subset([0]), "subset must come before Data.weighted"),
        (lambda: TWO.balanced([0, 1]).paired(), "paired must come before Data.balanced"),
        (lambda: TWO.balanced(["a"]), "one label for each of the 2 items, but has 1"),
        (lambda: TWO.balanced([0, 0.5]), "the label of item 1 is 0.5"),
        (lambda: TWO.balanced([[1, 1], [0, 1]]), "not one-hot"),
        (lambda: trained_on(TWO.balanced(), 1, 1), "finds no labels"),
        (
            lambda: drawn(Data.from_index(10**6, lambda *_: (0, 0)).balanced(), 1),
            "would have to read",
        ),
        (lambda: TWO.precompute(dict).balanced(), "before Data.precompute"),
        (lambda: Data.mix(TWO), "a list of Data"),
        (lambda: Data.mix([]), "a list of Data"),
        (lambda: Data.mix([TWO, TWO], [1]), "each of its 2 sets, but has 1"),
        (lambda: Data.mix([TWO, TWO], count=0), "at least 1"),
        (lambda: Data.mix([TWO, TWO.subset([])]), "set 1 of Data.mix is empty"),
        (lambda: Data.mix([TWO, TWO.expand(2)]), "before Data.expand, which set 1 has"),
        (lambda: Data.mix([TWO.bucketed([1, 2], [2])]), "before Data.bucketed"),
        (lambda: Data.mix([TWO.padded(), TWO.padded(2)]), "different multiples"),
        (lambda: scored(Data.mix([TWO, Data.from_arrays([0.5])])), "set 1 .* float32 of rank 0"),
        (lambda: Data.from_dataset(tf.data.Dataset.range(2)).balanced(), "needs random access"),
        (lambda: TWO.bucketed([1, 2], [5, 5]), "rising numbers"),
        (lambda: TWO.bucketed([1, 2], 5), "rising numbers"),
        (lambda: TWO.bucketed(len, [5]), "the length of each of its 2 items"),
        (lambda: drawn(TWO.bucketed([1, 2], [2]).expand(2), 1, 3), "must be a multiple"),
        (lambda: Data.from_arrays([[1], [1, 2]]), r"differ in length.*padded"),
        (lambda: TWO.padded(0), "at least 1"),
        (
            lambda: scored(TWO.map(lambda x, _: tf.numpy_function(abs, [x], x.dtype)).padded()),
            "how many axes",
        ),
    ],
)
def test_mistakes_are_refused(make, message):
    with pytest.raises(UsageError, match=message):
        make()
