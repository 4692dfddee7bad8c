"""Shards written by TensorFlow, read through our index."""

import os
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

from ringleader.cluster.guard.failures import summary
from ringleader.trainer import Data, UsageError
from ringleader.trainer.data.files import shard
from tests.fixtures.feeding import scored, trained_on

RECORDS = [b"", b"a\0", *(bytes([n]) * n for n in range(2, 12))]


def write(path, records, compression=None):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (folder := tmp_path / "it's [data]").mkdir()
    write(folder / "a.TFRECORD", RECORDS[:5])
    write(folder / "b.tf", [])
    write(folder / "c-00001-of-00002", RECORDS[5:])
    (folder / "README.md").write_text("not a shard")
    return folder


@pytest.fixture
def scans(monkeypatch):
    names, scan = [], shard._scan
    monkeypatch.setattr(shard, "_scan", lambda path, to: names.append(path.name) or scan(path, to))
    return names


def test_a_folder_pattern_or_list_gives_the_records_in_order(folder):
    (folder / "list.txt").write_text("a.tfrecord \r\n\r\nc-00001-of-00002\r\n", "utf-16")
    for files in (folder, folder.parent / "*/[ac]*", folder / "list.txt"):
        assert scored(Data.from_tfrecords(files)).tolist() == RECORDS


def test_large_records_come_in_shuffled_order_from_the_threads(tmp_path):
    records = [np.random.default_rng(n).bytes(40_000) for n in range(20)]
    found = trained_on(Data.from_tfrecords(write(tmp_path / "a.tf", records)), 10, 2)
    assert found.tolist() == [records[n] for n in np.random.default_rng([0, 0]).permutation(20)]


def test_many_readers_at_once_build_each_index_once(folder, scans):
    together = threading.Barrier(8)

    def count(_):
        together.wait()
        return len(Data.from_tfrecords(folder))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(count, range(8))) == [12] * 8
    assert len(Data.from_tfrecords(folder)) == 12
    assert len(scans) == len(os.listdir(folder / ".ringleader")) == 3


def test_the_index_goes_to_the_cache_when_it_cannot_lie_beside_the_data(folder, scans):
    (folder / ".ringleader").touch()  # permissions would not stop root
    for _ in range(2):
        assert scored(Data.from_tfrecords(folder)).tolist() == RECORDS
    assert len(scans) == len(list(folder.parent.glob("cache/ringleader/data/*/*"))) == 3


def test_a_changed_shard_or_a_cut_index_is_indexed_again(folder, scans):
    Data.from_tfrecords(folder)
    scans.clear()
    before = (folder / "a.TFRECORD").stat()
    write(folder / "a.TFRECORD", RECORDS[4::-1])  # the same size
    os.utime(folder / "a.TFRECORD", ns=(0, before.st_mtime_ns + 10**9))
    os.truncate(next(folder.glob(".ringleader/c-*")), 16)
    assert scored(Data.from_tfrecords(folder)).tolist() == RECORDS[4::-1] + RECORDS[5:]
    assert sorted(scans) == ["a.TFRECORD", "c-00001-of-00002"]
    assert len(os.listdir(folder / ".ringleader")) == 3


def test_a_shard_that_changes_during_a_run_is_not_misread(folder):
    data = Data.from_tfrecords(folder)
    write(folder / "a.TFRECORD", RECORDS[4::-1])
    with pytest.raises(UsageError, match=r"a\.TFRECORD, record 0 is not where the index says"):
        scored(data)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda raw: raw[:-6] + b"?" + raw[-5:], "record 6 is damaged: its checksum is wrong"),
        (lambda raw: raw[:-3], "record 6 is damaged: the file ends in the middle"),
        (lambda raw: raw[:21] + b"?" + raw[22:], "record 1 is damaged: the checksum of its length"),
        (lambda raw: b"404: it was not found", "is not a TFRecord file"),
        (
            lambda raw: (n := struct.pack("<Q", 2**60)) + struct.pack("<I", masked_crc32c(n)),
            "record 0 is damaged: it claims to be 2 GiB or more",
        ),
    ],
)
def test_a_bad_record_is_reported_by_file_and_index(folder, damage, message):
    path = folder / "c-00001-of-00002"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UsageError, match=f"c-00001-of-00002,? {message}"):
        scored(Data.from_tfrecords(folder))


def test_a_record_that_does_not_parse_is_reported_by_file_and_index(tmp_path):
    good = tf.train.Example(features={"feature": {"n": {"int64_list": {"value": [7]}}}})
    path = write(tmp_path / "a.tf", [good.SerializeToString()] * 3 + [b""])
    data = Data.from_tfrecords(path, {"n": tf.io.FixedLenFeature([], tf.int64)})
    assert scored(data.subset(slice(3)))["n"].tolist() == [7] * 3
    with pytest.raises(tf.errors.InvalidArgumentError) as raised:
        scored(data)
    assert f"in {path}, record 3 of the test data" in summary(raised.value)


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_compressed_shards_are_refused(folder, compression):
    write(folder / "d.tfrecord.gz", RECORDS, compression)
    with pytest.raises(UsageError, match=r"d\.tfrecord\.gz is compressed.*from_dataset"):
        Data.from_tfrecords(folder)


def test_a_place_without_shards_is_refused(tmp_path):
    for files in (tmp_path, tmp_path / "*.tf", tmp_path / "absent"):
        with pytest.raises(UsageError, match=r"no TFRecord files in|does not exist"):
            Data.from_tfrecords(files)


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(
    st.lists(st.binary(max_size=30), min_size=1, max_size=6), st.integers(0), st.integers(0, 255)
)
def test_no_changed_byte_gives_other_records(tmp_path_factory, records, place, flip):
    path = write(tmp_path_factory.mktemp("flip") / "a.tf", records)
    raw = bytearray(path.read_bytes())
    raw[place % len(raw)] ^= flip
    path.write_bytes(raw)
    found = None
    with suppress(UsageError):
        indexed = shard.Shard.indexed(path)
        found = [indexed.read(n) for n in range(indexed.count)]
    assert found == (None if flip else records)
