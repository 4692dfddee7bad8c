"""What stands at each position of the stream, and whose it is."""

from itertools import islice

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ringleader.trainer.data.order import Order, scoring_positions, share, training_positions

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
seeds = st.integers(0, 2**32 - 1)


def stream(start, steps, batch, ranks):
    plans = [training_positions(start, batch, share(batch, rank, ranks)) for rank in range(ranks)]
    return [part for step in islice(zip(*plans, strict=True), steps) for part in step]


@seeded
@given(st.integers(1, 5000), seeds, st.integers(0, 10**9))
def test_an_epoch_is_numpys_permutation(items, seed, epoch):
    found = Order(items, 1, seed, "train", True).items(np.arange(items) + epoch * items)
    assert found.tolist() == np.random.default_rng([seed, epoch]).permutation(items).tolist()


@seeded
@given(st.integers(1, 60), st.integers(1, 4), st.integers(1, 9), st.integers(0, 30), seeds)
def test_each_example_comes_once_an_epoch_at_any_rank_count(items, copies, ranks, more, seed):
    batch, epoch = ranks + more, items * copies
    orders = [Order(items, copies, seed, "train", True) for _ in range(ranks)]
    parts = stream(0, 3 * epoch // batch + 1, batch, ranks)
    found = np.concatenate([orders[n % ranks].items(part) for n, part in enumerate(parts)])
    for one in found[: 3 * epoch].reshape(3, epoch):
        assert np.bincount(one).tolist() == [copies] * items


@seeded
@given(st.integers(1, 60), st.integers(1, 9), st.integers(0, 30), st.integers(0, 500), seeds)
def test_examples_and_seeds_depend_on_neither_ranks_nor_start(items, ranks, more, start, seed):
    batch = ranks + more
    alone, resumed = (Order(items, 1, seed, "train", True) for _ in range(2))
    everything, parts = np.arange(start + 4 * batch), stream(start, 4, batch, ranks)
    for method in ("items", "seeds"):
        found = np.concatenate([getattr(resumed, method)(part) for part in parts])
        assert found.tolist() == getattr(alone, method)(everything)[start:].tolist()


@seeded
@given(st.integers(1, 200), st.integers(1, 9), st.integers(1, 9))
def test_scoring_covers_each_example_once_in_as_many_batches_on_every_rank(count, each, ranks):
    plans = [list(scoring_positions(count, each, rank, ranks)) for rank in range(ranks)]
    positions = np.array(plans).ravel()
    assert sorted(positions[positions < count]) == list(range(count))


def test_no_two_positions_runs_or_splits_share_a_seed():
    orders = [Order(10, 1, seed, split, True) for seed in (0, 1) for split in ("train", "other")]
    found = np.concatenate([order.seeds(np.arange(50_000)) for order in orders])
    assert len(np.unique(found.view(np.int64))) == 200_000
