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

from ringleader.configs.errors import UsageError
from ringleader.trainer.data.files.catalogue import IMAGE
from ringleader.trainer.data.files.listing import find_files, walk
from ringleader.trainer.data.files.shard import MAX_RECORD_BYTES, Shard
from ringleader.trainer.data.sources.hdf5 import HDF5
from ringleader.trainer.data.sources.packed import MANIFEST
from ringleader.trainer.data.sources.source import ahead
from ringleader.trainer.packing.images import ImageFiles, Record, Settings
from ringleader.trainer.packing.recordings import Recordings

_MOST_THREADS = 8  # packing is often done on a login node


def pack(source: Path, target: Path, settings: Settings) -> dict[str, Any]:
    """Returns what the launcher reports."""
    items = _items(source, settings)
    manifest, before = items.manifest, 0
    sizes: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(2, np.int64))

    def serialised() -> Iterator[bytes]:
        nonlocal before
        threads = min(len(os.sched_getaffinity(0)), _MOST_THREADS)
        with ThreadPoolExecutor(threads) as pool:
            for record in ahead(pool, partial(_record, items), range(items.count), threads):
                before += record.source_bytes
                for key, pair in record.sizes.items():
                    sizes[key] += pair
                example = tf.train.Example(features={"feature": record.features})
                yield example.SerializeToString(deterministic=True)

    records, after = serialised(), 0
    for first in records:
        path = target / f"shard-{len(manifest.shards):05d}.tfrecord"
        shard = _write(path, chain([first], records), settings.shard_bytes)
        manifest.shards[path.name], after = shard.count, after + shard.size
    (target / MANIFEST).write_text(f"{manifest.model_dump_json(indent=1)}\n", "utf-8")
    rows = [(*key, *pair.tolist()) for key, pair in sorted(sizes.items())]
    return {
        "kind": manifest.kind,
        "records": items.count,
        "classes": len(manifest.classes or ()),
        "shards": len(manifest.shards),
        "sizes": [*rows, ("all files", "", before, after)],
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
    images = ImageFiles(source, settings)
    if not images.count:
        raise UsageError(f"{source} is neither a folder, a .txt list, a .csv table nor a .h5 file")
    return images


def _record(items: ImageFiles | Recordings, index: int) -> Record:
    try:
        record = items.record(index)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot pack {items.describe(index)}: {error}") from None
    if sum(after for _, after in record.sizes.values()) > MAX_RECORD_BYTES - (1 << 20):
        raise UsageError(
            f"{items.describe(index)} would make a record of 2 GiB or more; lower --short-side, "
            "or read it as it is with Data.from_hdf5 or Data.from_index"
        )
    return record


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
