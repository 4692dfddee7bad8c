"""A million records: memory, the cost of a resume, and indexing by many processes at once."""

import json
import sys
import tempfile
from pathlib import Path

import pytest
import tensorflow as tf

from tests.rigs.product import FIXTURES, finish, start

RECORD_BYTES = 500


def write_shards(folder, shards, each=10_000):
    feature = {"x": {"bytes_list": {"value": [bytes(RECORD_BYTES)]}}}
    record = tf.train.Example(features={"feature": feature}).SerializeToString()
    for number in range(shards):
        with tf.io.TFRecordWriter(str(folder / f"{number:03d}.tfrecord")) as writer:
            for _ in range(each):
                writer.write(record)


@pytest.fixture(scope="module")
def costs():
    found = {}
    for count in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            write_shards(Path(folder), count // 10_000)
            done = finish(start(FIXTURES / "footprint.py", folder, program=sys.executable))
        found[count] = json.loads(done.expect(0).stdout)
    return found


def test_memory_stays_flat_from_100_000_to_1_000_000_records(costs, record_property):
    for count, cost in costs.items():
        record_property(f"{count:,} records", cost)
    assert costs[100_000]["read"] == costs[1_000_000]["read"] == 120_000
    # The added records take 470 MB, and their places in the shuffle 3.6 MB.
    assert costs[1_000_000]["peak_mb"] - costs[100_000]["peak_mb"] < 15


def test_a_late_resume_reads_no_more_than_an_early_one(costs):
    for cost in costs.values():
        assert 250 * RECORD_BYTES < cost["late"]["bytes"] < 1.05 * cost["early"]["bytes"] < 10**6


def test_processes_that_start_at_once_share_the_indexing_of_a_read_only_folder():
    program = """
import os, sys, pathlib
from ringleader.trainer.data.sources import tfrecord
from ringleader.trainer.data.files import shard
scan = shard._scan
shard._scan = lambda path, index: print("scanned") or scan(path, index)
if os.getuid() == 0:  # for whom nothing is read-only
    os.setuid(65534)
print(tfrecord.TFRecords(sorted(pathlib.Path(sys.argv[1]).iterdir())).count)
"""
    with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as cache:
        write_shards(Path(data), 12)
        Path(data).chmod(0o555)
        Path(cache).chmod(0o777)
        options = {"program": sys.executable, "env": {"XDG_CACHE_HOME": cache}}
        processes = [start("-c", program, data, **options) for _ in range(8)]
        words = [word for one in processes for word in finish(one).expect(0).stdout.split()]
        assert sorted(words) == ["120000"] * 8 + ["scanned"] * 12
        assert len(list(Path(data).iterdir())) == len(list(Path(cache).glob("*/*/*/*"))) == 12
