"""Data: a split of examples that can be read at any position. docs/data.md is the guide."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tensorflow as tf
from numpy.typing import ArrayLike

from ringleader.configs.errors import ApiError
from ringleader.trainer.data.feed import Pipeline
from ringleader.trainer.data.files.catalogue import find_images
from ringleader.trainer.data.files.listing import Files, find_files
from ringleader.trainer.data.maps import Transform, call_map
from ringleader.trainer.data.precomputed import Precomputed
from ringleader.trainer.data.sources.arrays import Arrays
from ringleader.trainer.data.sources.hdf5 import Hdf5Rows, Names
from ringleader.trainer.data.sources.images import Images, Size, height_and_width
from ringleader.trainer.data.sources.packed import Packed
from ringleader.trainer.data.sources.pairs import Pairs
from ringleader.trainer.data.sources.reader import Read, Reader, whole_number
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.data.sources.stream import Part, Stream
from ringleader.trainer.data.sources.subset import Subset
from ringleader.trainer.data.sources.tfrecord import TFRECORD, TFRecords


class Data(Pipeline):
    """Make one with a `from_...` method. The trainer does all shuffling, sharding and batching."""

    @classmethod
    def from_arrays(cls, arrays: Nest) -> "Data":
        """An array, or a dict or tuple of arrays, with one row for each example.

        `read_numpy`, `read_idx` and `read_table` give such arrays from files.
        """
        return cls(Arrays(arrays))

    @classmethod
    def from_index(
        cls, count: int, read: Read, *, varying: bool = False, workers: int = 0
    ) -> "Data":
        """`read(index, rng)` returns one item as NumPy values, drawing only from `rng`.

        `varying` lets items differ in shape. `workers` is a number of processes for each rank.
        """
        return cls(Reader(count, read, varying, workers))

    @classmethod
    def from_images(
        cls,
        source: Files,
        *,
        size: Size = None,
        channels: int = 3,
        classes: Sequence[str] | None = None,
        root: str | Path | None = None,
        columns: Sequence[str] = ("file", "label"),
        workers: int = 0,
    ) -> "Data":
        """Examples `{"image": uint8 (height, width, channels)}`, with a "label" if there is one.

        `source` is a folder, whose sub-folders are the classes; a .txt list; a .csv table with
        these `columns`; a pattern; or several paths. Names in a list or table are relative to
        `root`, by default its own folder. `size` scales each image and keeps its middle.
        `classes` fixes the numbering, and `classes=()` leaves the labels out.
        """
        return cls(Images(find_images(source, root, columns, classes), size, channels, workers))

    @classmethod
    def from_hdf5(
        cls, files: Files, fields: Names = None, *, varying: bool = False, workers: int = 0
    ) -> "Data":
        """One example for each row of the datasets that `fields` lists, or maps new names to."""
        return cls(Hdf5Rows(files, fields, varying, workers))

    @classmethod
    def from_tfrecords(cls, files: Files, features: Mapping[str, Any] | None = None) -> "Data":
        """Records from a file, folder, pattern or .txt list: bytes, or parsed with `features`."""
        data = cls(TFRecords(find_files(files, TFRECORD, "TFRecord files")))
        if features is None:
            return data
        return data.map(lambda record, _: tf.io.parse_single_example(record, features))

    @classmethod
    def from_pack(
        cls, folder: str | Path, fields: Sequence[str] | None = None, *, size: Size = None
    ) -> "Data":
        """What `ringleader pack` wrote: images as `from_images` gives them, or recordings.

        A recording's images stay encoded, so that a map decodes only the frames that it picks.
        """
        packed = Packed(Path(folder), fields, height_and_width(size))
        return cls(packed.records).map(packed.parse)

    @classmethod
    def from_dataset(cls, dataset: tf.data.Dataset | Part, *, count: int | None = None) -> "Data":
        """Single examples from a pipeline that cannot be indexed, with weaker promises.

        `dataset` may be a function `(part, parts)` that returns one part of it. `count` is the
        number of examples in one pass, and is needed unless TensorFlow knows it.
        """
        return cls(Stream(dataset, count))

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The name of each label number, where the source has names."""
        return self._source.classes

    def map(self, transform: Transform) -> "Data":
        """Apply TensorFlow code `transform(example, seed)`; `seed` is for tf.random.stateless_*."""
        if not callable(transform):
            raise ApiError("Data.map takes a function of (example, seed)")
        if self._copies == 1:
            return replace(self, _item_maps=(*self._item_maps, transform))
        return replace(self, _example_maps=(*self._example_maps, transform))

    def expand(self, copies: int) -> "Data":
        """Make several examples of each item. Earlier maps run once, later ones for each copy."""
        if self._copies > 1:
            raise ApiError("Data.expand applies only once")
        return replace(self, _copies=whole_number(copies, "the count for Data.expand", 1))

    def paired(self) -> "Data":
        """Examples `(item, another item at random)`, for mixing. Earlier maps apply to each."""
        if isinstance(self._source, Stream) or self._copies > 1:
            raise ApiError("Data.paired needs an index, and must come before Data.expand")

        def on_both(transform: Transform) -> Transform:
            def both(pair: Nest, seed: tf.Tensor) -> Nest:
                return call_map(transform, pair[0], seed), call_map(transform, pair[1], seed[::-1])

            converts_its_parts: Transform = tf.autograph.experimental.do_not_convert(both)
            return converts_its_parts

        return Data(Pairs(self._source), tuple(map(on_both, self._item_maps)))

    def subset(self, items: slice | ArrayLike) -> "Data":
        """Only these stored items: a slice, a list of indices, or a boolean for each."""
        if isinstance(self._source, Stream):
            raise ApiError("Data.subset needs an index; use the dataset's own take and skip")
        return replace(self, _source=Subset(self._source, items))

    def precompute(self, function: Callable[[Nest], Nest], key: str = "") -> "Data":
        """Replace each example by its row of `function(batch)`, computed once and kept on disk.

        Other data, TensorFlow code or values of the variables that it reads are noticed. `key`
        must change with anything else that the results depend on.
        """
        if isinstance(self._source, Stream):
            raise ApiError("Data.precompute needs an index; use the dataset's own cache")
        return Data(Precomputed(self, self._source, function, key))
