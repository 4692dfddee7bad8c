"""Records into shards, with their indexes and the manifest."""

import os
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ringleader.configs.errors import DataError, UsageError
from ringleader.trainer.data.files.catalogue import IMAGE
from ringleader.trainer.data.files.listing import find_files, walk
from ringleader.trainer.data.files.shard import MAX_RECORD_BYTES, Shard
from ringleader.trainer.data.packing.images import ImageFiles, Settings, Sizes
from ringleader.trainer.data.packing.recordings import Recordings
from ringleader.trainer.data.sources.hdf5 import HDF5
from ringleader.trainer.data.sources.packed import MANIFEST
from ringleader.trainer.data.sources.source import ahead

_MOST_THREADS = 8  # packing is often done on a login node
_LISTS = {bytes: "bytes_list", int: "int64_list", float: "float_list"}
_ALL = ("all files", "")


def pack(source: Path, target: Path, settings: Settings) -> dict[str, Any]:
    """Returns what the launcher reports."""
    items = _items(source, settings)
    manifest = items.manifest
    totals: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(2, np.int64))

    def serialised() -> Iterator[bytes]:
        threads = min(len(os.sched_getaffinity(0)), _MOST_THREADS)
        with ThreadPoolExecutor(threads) as pool:
            for record, sizes in ahead(pool, partial(_record, items), range(items.count), threads):
                for key, pair in sizes.items():
                    totals[key] += pair
                yield record

    records = serialised()
    for first in records:
        path = target / f"shard-{len(manifest.shards):05d}.tfrecord"
        shard = _write(path, chain([first], records), settings.shard_bytes)
        manifest.shards[path.name] = shard.count
        totals[_ALL] += (0, shard.size)
    (target / MANIFEST).write_text(f"{manifest.model_dump_json(indent=1)}\n", "utf-8")
    rows = [*sorted(totals.keys() - {_ALL}), _ALL]
    return {
        "kind": manifest.kind,
        "records": items.count,
        "classes": len(manifest.classes or ()),
        "shards": len(manifest.shards),
        "sizes": [(*row, *totals[row].tolist()) for row in rows],
    }


def _items(source: Path, settings: Settings) -> ImageFiles | Recordings:
    if not source.is_dir() and HDF5.search(source.name):
        return Recordings(find_files(source, HDF5, "HDF5 files"), settings)
    if source.is_dir() and (names := list(walk(source, HDF5))):
        if image := next(walk(source, IMAGE), None):
            raise UsageError(
                f"{source} has both images ({image}) and recordings ({names[0]}); move one kind "
                f"away, or name the recordings as '{source}/**/*{Path(names[0]).suffix}'"
            )
        return Recordings([source / name for name in names], settings)
    return ImageFiles(source, settings)


def _record(items: ImageFiles | Recordings, index: int) -> tuple[bytes, Sizes]:
    path = items.path(index)
    try:
        values, sizes = items.record(index)
        source_bytes = path.stat().st_size
    except (OSError, ValueError) as error:
        raise DataError(f"cannot pack {path}: {error}") from None
    if sum(after for _, after in sizes.values()) > MAX_RECORD_BYTES - (1 << 20):
        raise DataError(
            f"{path} would make a record of 2 GiB or more; lower --short-side, or read it as it "
            "is with Data.from_hdf5 or Data.from_index"
        )
    rows = {name: [value] if isinstance(value, bytes) else value for name, value in values.items()}
    features = {name: {_LISTS[type(row[0])]: {"value": row}} for name, row in rows.items()}
    example = tf.train.Example(features={"feature": features})
    return example.SerializeToString(deterministic=True), sizes | {_ALL: (source_bytes, 0)}


def _write(path: Path, records: Iterator[bytes], full: int) -> Shard:
    size = 0
    try:
        with tf.io.TFRecordWriter(os.fsencode(path)) as writer:
            for record in records:
                writer.write(record)
                if (size := size + len(record)) >= full:
                    break
    except tf.errors.ResourceExhaustedError:
        raise UsageError(f"the disk is full at {path.parent.parent}; nothing was kept") from None
    return Shard.indexed(path)
