"""Passing I/O errors are waited out, and bad examples get stand-ins, for every kind of source."""

import errno
import os
from collections import Counter
from itertools import islice
from pathlib import Path

import h5py
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from ringleader.cluster.guard.failures import RunFailure, summary
from ringleader.configs.errors import ApiError, DataError
from ringleader.trainer import Data
from ringleader.trainer.data import retrying
from ringleader.trainer.data.feed import Feed
from ringleader.trainer.data.images import pillow
from ringleader.trainer.data.order import share, training_positions
from tests.fixtures.feeding import joined
from tests.rigs.reference import batches, with_stand_ins

COUNT, BATCH, STEPS = 20, 6, 7
UNBROKEN = batches(COUNT, BATCH, STEPS).ravel().tolist()
NUMBER = tf.TensorSpec([], tf.int64)


@pytest.fixture(autouse=True)
def _fresh(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(retrying, "_warned", -np.inf)
    monkeypatch.setattr(retrying, "_FIRST_PAUSE", 0.001)


def trained(data, allowance, ranks=1, first=0, steps=STEPS):
    """The examples in the order of the global stream, and those that were called bad."""
    by_rank, faults = [], []
    for rank in range(ranks):
        own = share(BATCH, rank, ranks)
        plan = islice(training_positions(first * BATCH, BATCH, own), steps - first)
        feed = Feed(data, "train", 0, True, 2, (rank, ranks), allowance)
        by_rank.append(list(feed.batches(plan, len(own), faults.extend)))
    stream = joined(part for step in zip(*by_rank, strict=True) for part in step)
    return stream, {fault.example.item: fault.example for fault in faults}


def failing(items, error, times=np.inf):
    met = Counter()

    def read(index, rng=None):
        met[int(index)] += 1
        if int(index) in items and met[int(index)] <= times:
            raise error()
        return np.int64(index)

    return read


def io_error(number=errno.EIO):
    return lambda: OSError(number, os.strerror(number))


def down_for(pauses, item, monkeypatch):
    """A reader whose `item` fails until so many pauses were made, and the list of those.

    A count of failures would not do for a dataset: tf.data reads ahead, even in a pass that is
    dropped after its first chunk, and may use them up there.
    """
    made, wait = [], retrying.Retry.wait
    monkeypatch.setattr(retrying.Retry, "wait", lambda *given: made.append(wait(*given)))
    broken = failing({item}, io_error())
    return lambda index: broken(index) if len(made) < pauses else np.int64(index), made


def in_map(data, read):
    return data.map(lambda x, _: tf.reshape(tf.numpy_function(read, [x], tf.int64), []))


def generated(read):
    return tf.data.Dataset.from_generator(lambda: map(read, range(40)), output_signature=NUMBER)


ROUTES = {
    "reader": lambda read: Data.from_index(COUNT, read),
    "worker": lambda read: Data.from_index(COUNT, read, workers=1),
    "map": lambda read: in_map(Data.from_arrays(np.arange(COUNT)), read),
    "precomputed": lambda read: Data.from_index(COUNT, read).precompute(lambda x: {"x": x}),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_passing_error_changes_nothing_and_gets_one_warning(route, capsys):
    found, bad = trained(ROUTES[route](failing({0, 7, 13}, io_error(errno.ESTALE), 3)), 5)
    assert (tf.nest.flatten(found)[0].tolist(), bad) == (UNBROKEN, {})
    assert capsys.readouterr().err.count("trying again") == 1


def test_tensorflows_own_word_for_an_unreachable_server_is_retried():
    read = failing({7}, lambda: tf.errors.UnavailableError(None, None, "no answer"), 2)
    assert trained(ROUTES["reader"](read), 0)[0].tolist() == UNBROKEN


@pytest.mark.parametrize("item", [3, 35])
@pytest.mark.parametrize("where", ["dataset", "map"])
def test_a_dataset_goes_on_where_it_was(where, item, monkeypatch):
    read, pauses = down_for(2, item, monkeypatch)
    data = Data.from_dataset(generated(read), count=40)
    if where == "map":  # its passes differ, and so it cannot be read again
        shuffled = [tf.data.Dataset.range(40).shuffle(40, seed=1) for _ in range(2)]
        data = in_map(Data.from_dataset(shuffled[0]), read)
    expected = [n % 40 for n in range(42)]
    if where == "map":
        expected = trained(Data.from_dataset(shuffled[1]), 0)[0].tolist()
    assert trained(data, 0)[0].tolist() == expected
    assert len(pauses) >= 2


def test_a_dataset_whose_passes_differ_is_not_retried_into_another_order(monkeypatch):
    read, _ = down_for(1, 38, monkeypatch)
    dataset = generated(read).shuffle(4, seed=1)
    with pytest.raises(RunFailure, match="its passes differ"):
        trained(Data.from_dataset(dataset, count=40), 0)


def test_stale_handles_of_shards_are_opened_again(tmp_path, monkeypatch):
    with tf.io.TFRecordWriter(str(tmp_path / "a.tfrecord")) as writer:
        for number in range(COUNT):
            writer.write(b"%d" % number)
    data, pread, opened, reads = Data.from_tfrecords(tmp_path), os.pread, os.open, []

    def stale_from_the_tenth_read(*arguments):
        reads.append(arguments)
        if len(reads) >= 10:
            raise io_error(errno.ESTALE)()
        return pread(*arguments)

    def mending_open(*arguments):
        if len(reads) >= 10:
            monkeypatch.setattr(os, "pread", pread)
        return opened(*arguments)

    monkeypatch.setattr(retrying, "PATIENCE_SECONDS", 5)
    monkeypatch.setattr(os, "pread", stale_from_the_tenth_read)
    monkeypatch.setattr(os, "open", mending_open)
    assert list(map(int, trained(data, 0)[0])) == UNBROKEN


def test_opening_a_file_is_retried_too(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.arange(COUNT)
    real, calls, read = h5py.File, iter(range(99)), failing({0, 2, 4}, io_error())
    monkeypatch.setattr(h5py, "File", lambda *given: (read(next(calls)), real(*given))[1])
    assert trained(Data.from_hdf5(tmp_path), 0)[0]["x"].tolist() == UNBROKEN


def test_an_io_error_is_not_left_to_a_decoder_that_would_hide_it(tmp_path, monkeypatch, capsys):
    for number in range(COUNT):
        Image.new("L", (2, 2), number).save(tmp_path / f"{number:02}.tif", compression="tiff_lzw")
    for data in (
        Data.from_images(tmp_path, size=size, channels=1, classes=()) for size in (1, None)
    ):
        read = failing({7}, io_error(), 3)

        def flaky(path, *arguments, read=read, **options):
            read(Path(path).stem)
            return open(path, *arguments, **options)

        monkeypatch.setattr(pillow, "open", flaky, raising=False)
        found, bad = trained(data, 5)
        assert (found["image"][:, 0, 0, 0].tolist(), bad) == (UNBROKEN, {})
    assert "Input/output error" in capsys.readouterr().err


@pytest.mark.parametrize("route", ["reader", "map"])
def test_an_io_error_that_lasts_is_no_bad_example(route, monkeypatch):
    monkeypatch.setattr(retrying, "PATIENCE_SECONDS", 0.1)
    with pytest.raises(RunFailure, match=r"item 7 still fails .*Input/output error") as raised:
        trained(ROUTES[route](failing({7}, io_error())), 5)
    assert raised.value.failure.kind == "storage"


def test_an_io_error_behind_a_workers_data_error_is_still_retried():
    flaky = failing({7}, io_error(), 3)

    def read(index, rng):
        try:
            return flaky(index)
        except OSError:
            raise DataError("it cannot be read") from None

    found, bad = trained(ROUTES["worker"](read), 5)
    assert (found.tolist(), bad) == (UNBROKEN, {})


@pytest.mark.parametrize(
    ("route", "ranks", "first"),
    [("reader", 1, 0), ("reader", 4, 2), ("worker", 1, 0), ("map", 2, 1), ("precomputed", 1, 0)],
)
def test_stand_ins_depend_on_the_position_alone(route, ranks, first):
    spoilt = {0, 4, 7, 13, 18}
    found, bad = trained(ROUTES[route](failing(spoilt, lambda: KeyError("x"))), 5, ranks, first)
    expected = with_stand_ins(COUNT, BATCH, STEPS, spoilt)[first:].ravel()
    assert tf.nest.flatten(found)[0].tolist() == expected.tolist()
    assert {n: x.name for n, x in bad.items()} == {n: f"item {n}" for n in spoilt}


def test_truncated_jpegs_are_named_by_file(tmp_path):
    for number in range(COUNT):
        noise = np.random.default_rng(number).integers(256, size=(32, 32, 3), dtype=np.uint8)
        Image.fromarray(noise).save(tmp_path / f"{number:02}.jpg")
    data = Data.from_images(tmp_path, size=32, classes=())
    whole = joined(Feed(data, "test", 0, False).batches([np.arange(COUNT)], COUNT))["image"]
    for name in ("00.jpg", "11.jpg"):
        os.truncate(tmp_path / name, 900)
    found, bad = trained(data, 2, ranks=2)
    assert (found["image"] == whole[with_stand_ins(COUNT, BATCH, STEPS, {0, 11}).ravel()]).all()
    assert {x.name for x in bad.values()} == {str(tmp_path / "00.jpg"), str(tmp_path / "11.jpg")}
    with pytest.raises(DataError, match=r"00\.jpg: image file is truncated.*bad_examples \(now 0"):
        trained(data, 0)


def test_an_item_counts_once_however_it_is_copied_paired_or_chosen():
    data = Data.from_index(COUNT, failing({7}, lambda: KeyError("x")))
    for shaped in (data.expand(3), data.paired(), data.subset([7, 1, 2, 7, 3])):
        found, bad = trained(shaped, 1, steps=10)
        assert list(bad) == [7] and 7 not in np.ravel(found)


@pytest.mark.parametrize(
    "error", [MemoryError, lambda: ApiError("misuse"), io_error(errno.EMFILE), ImportError]
)
def test_a_fault_of_the_machine_or_the_task_is_no_bad_example(error):
    with pytest.raises(type(error())):
        trained(ROUTES["reader"](failing({7}, error)), 5)


def test_an_error_that_does_not_come_again_is_no_bad_example():
    with pytest.raises(KeyError):
        trained(ROUTES["reader"](failing({7}, KeyError, 1)), 5)


def test_a_reader_that_always_fails_is_not_passed_over():
    with pytest.raises(KeyError) as raised:
        trained(ROUTES["reader"](failing(range(COUNT), KeyError)), 1000)
    assert "tried in its place fail too" in summary(raised.value)
