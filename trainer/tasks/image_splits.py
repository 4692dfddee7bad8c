"""Where the image tasks find each split, and how they read what they find there."""

import glob
import os
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import tensorflow as tf

from ringleader.trainer import Data, DataError, UsageError
from ringleader.trainer.data.files.catalogue import IMAGE
from ringleader.trainer.data.files.listing import find_files, walk
from ringleader.trainer.data.files.shard import Shard
from ringleader.trainer.data.files.splits import split_pattern
from ringleader.trainer.data.sources.packed import MANIFEST
from ringleader.trainer.data.sources.tar import IMAGE_FIELD, TAR, Tars
from ringleader.trainer.data.sources.tfrecord import TFRECORD

_FOLDERS = {"validation": ("validation", "val")}
_TABLES = ("tsv", "parquet")
# As TensorFlow's ImageNet shards call them, and as TensorFlow Datasets does.
_RECORD_KEYS = {"image": ("image/encoded", "image"), "label": ("image/class/label", "label")}


def locate(paths: Mapping[str, Path], split: str) -> Path | None:
    """`paths.<split>`, or else the folder, list, table or shards of that name in `paths.data`.

    A list takes the place of a folder. Shards that lie in `paths.data` itself are told apart by
    the split in their names, as those of TensorFlow Datasets are.
    """
    if split in paths:
        return paths[split]
    if "data" not in paths and split != "train":
        return None
    folder = paths["data"]
    for name in _FOLDERS.get(split, (split,)):
        for path in (folder / f"{name}.csv", folder / f"{name}.txt", folder / name):
            if path.exists():
                return path
    tables = (folder / f"{n}.{end}" for n in _FOLDERS.get(split, (split,)) for end in _TABLES)
    if found := next(filter(Path.exists, tables), None) or split_pattern(folder, split):
        return found
    if split == "train" and folder.is_dir():
        raise UsageError(
            f"paths.data: {os.path.abspath(folder)} has no train/, train.txt or train.csv; if it "
            "holds the training images themselves, pass it as paths.train"
        )
    return None


def read_images(source: Path, classes: Sequence[str] | None = None) -> Data:
    """Examples whose "image" is still encoded. `classes` is as for `Data.from_images`.

    The number of maps on each route decides the seeds of the task's own, so it is frozen.
    """
    if (source / MANIFEST).is_file():
        return _renumbered(Data.from_pack(source, decode=False), classes, source)
    names = _shard_names(source)
    if any(map(TFRECORD.search, names)):
        return _records(source, labelled=classes != ())
    if any(map(TAR.search, names)):
        fields = {"image": IMAGE_FIELD}
        labelled = classes != () and "cls" in Tars(source, fields).extensions
        return Data.from_tar(source, fields | {"label": "cls"} if labelled else fields)
    return Data.from_images(source, classes=classes, decode=False)


def _shard_names(source: Path) -> list[str]:
    """None for a folder of images, where the archives that they came from may still lie."""
    if not source.is_dir():
        return [source.name, *islice(glob.iglob(str(source)), 1)]  # it may be a pattern
    names = os.listdir(source)
    has_records = any(name.endswith(".tfrecord") for name in names)
    return [] if not has_records and next(walk(source, IMAGE), None) else names


def _records(source: Path, labelled: bool) -> Data:
    shards = map(Shard.indexed, find_files(source, TFRECORD, "TFRecord files"))
    if (shard := next((each for each in shards if each.count), None)) is None:
        raise DataError(f"{source} holds no records")
    stored = tf.train.Example.FromString(shard.read(0)).features.feature
    keys = {field: next((k for k in own if k in stored), "") for field, own in _RECORD_KEYS.items()}
    if not keys["image"]:
        raise DataError(
            f"{shard.describe(0)} has no field image/encoded or image, only "
            f"{', '.join(sorted(stored))}"
        )
    features = {keys["image"]: tf.io.FixedLenFeature([], tf.string)}
    numbers = stored[keys["label"]].int64_list.value if keys["label"] else []
    if labelled and len(numbers) == 1 and numbers[0] >= 0:  # -1 marks a split without labels
        features[keys["label"]] = tf.io.FixedLenFeature([], tf.int64)

    def renamed(record: Any, seed: tf.Tensor) -> Any:
        return {field: record[key] for field, key in keys.items() if key in features}

    return Data.from_tfrecords(source, features).map(renamed)


def _renumbered(pack: Data, classes: Sequence[str] | None, source: Path) -> Data:
    """A pack that lacks some class has numbered the others in its own way."""
    if not (classes and pack.classes):
        return pack
    if odd := sorted({*pack.classes} - {*classes}):
        raise DataError(f"{source} has the class {odd[0]!r}, which the training images do not")
    numbers = tf.constant([classes.index(name) for name in pack.classes], tf.int64)
    return pack.map(lambda example, _: example | {"label": tf.gather(numbers, example["label"])})
