"""The shuffle of a set that is too large for a table."""

import tracemalloc

import numpy as np
import pytest

from ringleader.trainer.data import order
from ringleader.trainer.data.order import Order


def feistel(place, items, seed, epoch):
    """In plain integers, one place at a time."""
    keys = np.random.SeedSequence([seed, epoch]).generate_state(8, np.uint64).tolist()
    side = next(2**bits for bits in range(33) if 4**bits >= items)
    while True:
        left, right = divmod(place, side)
        for key in keys:
            z = (right + key) % 2**64
            z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
            left, right = right, left ^ (z ^ z >> 31) % side
        if (place := left * side + right) < items:
            return place


@pytest.mark.parametrize("items", [500_000_001, 10**9, 10**10, 10**15])
def test_a_huge_set_is_shuffled_in_a_fixed_way_and_without_a_table(items):
    positions = np.arange(-50, 50) + 3 * items
    tracemalloc.start()
    found = Order(items, 1, 7, "train", True).items(positions)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.tolist() == [feistel(p % items, items, 7, p // items) for p in positions.tolist()]
    assert peak < 10 << 20


@pytest.mark.parametrize("items", [2, 3, 1000, 4096, 4097, 70_001])
def test_each_item_still_comes_once_an_epoch(items, monkeypatch):
    monkeypatch.setattr(order, "LARGEST_TABLE", 1)
    epochs = Order(items, 1, 0, "train", True).items(np.arange(2 * items)).reshape(2, items)
    assert (np.sort(epochs) == np.arange(items)).all()


def test_neighbours_and_epochs_are_unrelated():
    items, rows = 10**10, 100_000
    shuffled = Order(items, 1, 0, "train", True)
    first, second = (shuffled.items(np.arange(rows) + epoch * items) for epoch in (0, 1))
    for one, other in ((first, second), (first[1:], first[:-1]), (first, np.arange(rows))):
        assert abs(np.corrcoef(one, other)[0, 1]) < 4 / rows**0.5
    counts = np.bincount(first * 100 // items)
    assert ((counts - 1000) ** 2 / 1000).sum() < 149  # chi-square, 99 degrees, p = 0.001


def test_a_resumed_run_keeps_the_shuffle_that_it_began_with(monkeypatch):
    monkeypatch.setattr(order, "LARGEST_TABLE", 10)
    new, resumed, released = (Order(50, 1, 0, "train", True) for _ in range(3))
    saved, everything = new.continue_from(None), np.arange(50)
    assert resumed.continue_from(saved) == saved and released.continue_from({"scores": []}) == {}
    assert resumed.items(everything).tolist() == [feistel(n, 50, 0, 0) for n in range(50)]
    assert (released.items(everything) == np.random.default_rng([0, 0]).permutation(50)).all()
