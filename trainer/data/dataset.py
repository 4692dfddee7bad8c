"""Data: a split of examples that can be read at any position. docs/data.md is the guide."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from ringleader.configs.errors import ApiError, DataError
from ringleader.trainer.data.feed import Pipeline
from ringleader.trainer.data.files.catalogue import find_images
from ringleader.trainer.data.files.listing import Files, find_files
from ringleader.trainer.data.images.decoding import decode_image
from ringleader.trainer.data.images.options import Size, checked_decoding
from ringleader.trainer.data.labels import item_labels
from ringleader.trainer.data.maps import Transform, Unseeded, on_both
from ringleader.trainer.data.precomputed import Precomputed
from ringleader.trainer.data.sampling import arguments
from ringleader.trainer.data.sampling.mixed import Mixed
from ringleader.trainer.data.sampling.samplers import Bucketed, Mixture, Shuffled, Weighted
from ringleader.trainer.data.sources.arrays import Arrays
from ringleader.trainer.data.sources.hdf5 import Hdf5Rows, Names
from ringleader.trainer.data.sources.images import EncodedImages, ScaledImages
from ringleader.trainer.data.sources.packed import Packed
from ringleader.trainer.data.sources.pairs import Pairs
from ringleader.trainer.data.sources.reader import Read, Reader, whole_number
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.data.sources.stream import Part, Stream
from ringleader.trainer.data.sources.subset import Subset
from ringleader.trainer.data.sources.tar import Tars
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
        multi_label: bool | None = None,
        dtype: Any = "uint8",
        decode: bool = True,
    ) -> "Data":
        """Examples `{"image": uint8 (height, width, channels)}`, with a "label" if there is one.

        `source` is a folder, whose sub-folders are the classes; a .txt list; a CSV or Parquet table
        with these `columns`; a pattern; or several paths. Names in a list or table are relative to
        `root`, by default its own folder. `size` scales each image and keeps its middle.
        `classes` fixes the numbering, and `classes=()` leaves the labels out. `multi_label=True`
        reads several classes for each image, as a row of 0 and 1; `False` takes a label with
        spaces or commas for one name. `dtype` "uint16" or "float32" keeps an image's depth.
        With `decode=False` "image" is the file's bytes, for `decode_image` in a map.
        """
        sides, kind = checked_decoding(size, channels, dtype, decode)
        catalogue = find_images(source, root, columns, classes, multi_label)
        if sides and kind == "uint8":
            return cls(ScaledImages(catalogue, sides, channels, workers))

        def decoded(item: Nest) -> Nest:
            image = decode_image(item["image"], sides, channels=channels, dtype=kind)
            return item | {"image": image}

        encoded = EncodedImages(catalogue, whole_number(workers, "workers"))
        return cls(encoded, (Unseeded(decoded),) if decode else ())

    @classmethod
    def from_hdf5(
        cls,
        files: Files,
        fields: Names = None,
        *,
        varying: bool = False,
        workers: int = 0,
        mask_and_scale: bool | None = None,
    ) -> "Data":
        """One example for each row of the datasets that `fields` lists, or maps new names to.

        NetCDF is read too. Packed values are unpacked and fill values become NaN, unless
        `mask_and_scale` is false. If it is not given, a warning tells of that.
        """
        return cls(Hdf5Rows(files, fields, varying, workers, mask_and_scale))

    @classmethod
    def from_tfrecords(cls, files: Files, features: Mapping[str, Any] | None = None) -> "Data":
        """Records from a file, folder, pattern or .txt list: bytes, or parsed with `features`."""
        data = cls(TFRecords(find_files(files, TFRECORD, "TFRecord files")))
        if features is None:
            return data
        return data.map(lambda record, _: tf.io.parse_single_example(record, features))

    @classmethod
    def from_tar(
        cls,
        files: Files,
        fields: Names = None,
        *,
        varying: bool = False,
        skip_incomplete: bool = False,
    ) -> "Data":
        """WebDataset shards: one example for each key, and a field for each extension.

        `fields` lists extensions, or maps new names to them, as in `{"image": "jpg;png"}`.
        `.cls` gives an integer, `.npy` an array, and any other its bytes.
        """
        return cls(Tars(files, fields, varying=varying, skip_incomplete=skip_incomplete))

    @classmethod
    def from_pack(
        cls,
        folder: str | Path,
        fields: Sequence[str] | None = None,
        *,
        size: Size = None,
        dtype: Any = "uint8",
        decode: bool = True,
    ) -> "Data":
        """What `ringleader pack` wrote: images as `from_images` gives them, or recordings.

        A recording's images stay encoded, so that a map decodes only the frames that it picks.
        """
        packed = Packed(Path(folder), fields, size, dtype, decode)
        return cls(packed.records).map(packed.parse)

    @classmethod
    def from_dataset(cls, dataset: tf.data.Dataset | Part, *, count: int | None = None) -> "Data":
        """Single examples from a pipeline that cannot be indexed, with weaker promises.

        `dataset` may be a function `(part, parts)` that returns one part of it. `count` is the
        number of examples in one pass, and is needed unless TensorFlow knows it.
        """
        return cls(Stream(dataset, count))

    @classmethod
    def mix(
        cls, sets: Sequence["Data"], weights: ArrayLike | None = None, count: int | None = None
    ) -> "Data":
        """Draw from each set, with its own maps, in proportion to its weight or else its size.

        `count` is the number of examples in an epoch, by default that of all sets together.
        """
        is_list = isinstance(sets, Sequence) and all(isinstance(x, Data) for x in sets)
        if not (is_list and sets):
            raise ApiError("Data.mix takes a list of Data, as in Data.mix([a, b], [0.7, 0.3])")
        for number, each in enumerate(sets):
            each._require_index("mix")
            if each._copies > 1 or isinstance(each._sampler, Bucketed):
                method = "expand" if each._copies > 1 else "bucketed"
                raise ApiError(f"Data.mix must come before Data.{method}, which set {number} has")
            if not len(each):
                raise DataError(f"set {number} of Data.mix is empty")
        multiples = {each._multiple for each in sets} - {None}
        if len(multiples) > 1:
            raise ApiError("the sets of Data.mix are padded to different multiples; pad the mix")
        sizes = [len(each) for each in sets]
        given = arguments.checked_weights(
            sizes if weights is None else weights, len(sets), "mix", "set"
        )
        sampler = Mixture(
            [each._sampler or Shuffled(len(each)) for each in sets],
            [Fraction(f"{weight:.15g}") for weight in given],  # so that 0.3 of 10 is 3
            sum(sizes) if count is None else whole_number(count, "the count for Data.mix", 1),
        )
        source = Mixed([each._source for each in sets], [each._item_maps for each in sets])
        return cls(source, (source.examples,), 1, (), sampler, next(iter(multiples), None))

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
        self._require_unsampled("paired")
        maps = tuple(map(on_both, self._item_maps))
        return replace(self, _source=Pairs(self._source), _item_maps=maps)

    def subset(self, items: slice | ArrayLike) -> "Data":
        """Only these stored items: a slice, a list of indices, or a boolean for each."""
        if isinstance(self._source, Stream):
            raise ApiError("Data.subset needs an index; use the dataset's own take and skip")
        self._require_unsampled("subset")
        return replace(self, _source=Subset(self._source, items))

    def precompute(self, function: Callable[[Nest], Nest], key: str = "") -> "Data":
        """Replace each example by its row of `function(batch)`, computed once and kept on disk.

        Other data, TensorFlow code or values of the variables that it reads are noticed. `key`
        must change with anything else that the results depend on.
        """
        if isinstance(self._source, Stream):
            raise ApiError("Data.precompute needs an index; use the dataset's own cache")
        if self._copies > 1:
            self._require_unsampled("precompute")
        source = Precomputed(self, self._source, function, key)
        return Data(source, _sampler=self._sampler, _multiple=self._multiple)

    def weighted(self, weights: ArrayLike) -> "Data":
        """In training, draw each stored item in proportion to its weight, anew in every epoch."""
        self._require_index("weighted")
        self._require_unsampled("weighted")
        checked = arguments.checked_weights(weights, self._source.count, "weighted", "item")
        return replace(self, _sampler=Weighted(len(checked), lambda: checked, "weighted"))

    def balanced(self, labels: ArrayLike | None = None) -> "Data":
        """In training, draw all classes equally often. By default they are the field "label"."""
        self._require_index("balanced")
        self._require_unsampled("balanced")
        if labels is None and isinstance(self._source, Precomputed):
            raise ApiError("Data.balanced must come before Data.precompute, or be given the labels")
        count = self._source.count
        given = None if labels is None else arguments.balancing_weights(labels, count)

        def weights() -> np.ndarray:
            if given is not None:
                return given
            return arguments.balancing_weights(item_labels(self._source, self._item_maps), count)

        return replace(self, _sampler=Weighted(count, weights, "balanced"))

    def padded(self, multiple: int = 1) -> "Data":
        """After all maps, add zeros to each axis that varies.

        It gets the length of the global batch's longest, rounded up to a `multiple`.
        """
        return replace(self, _multiple=whole_number(multiple, "the multiple for Data.padded", 1))

    def bucketed(self, lengths: ArrayLike, boundaries: ArrayLike) -> "Data":
        """In training, make each global batch from items of one bucket, so that it pads less.

        `lengths` has one for each stored item. A boundary is the shortest length of a bucket.
        """
        self._require_index("bucketed")
        if isinstance(self._sampler, Bucketed):
            raise ApiError("Data.bucketed applies only once")
        count = self._source.count
        buckets = arguments.bucket_numbers(lengths, boundaries, count)
        return replace(self, _sampler=Bucketed(self._sampler or Shuffled(count), buckets))

    def _require_index(self, method: str) -> None:
        if isinstance(self._source, Stream):
            raise ApiError(f"Data.{method} needs an index, which Data.from_dataset does not have")

    def _require_unsampled(self, method: str) -> None:
        if self._sampler is None:
            return
        earlier = self._sampler.method
        if {method, earlier} <= {"weighted", "balanced"}:
            raise ApiError(f"Data.{method} would undo Data.{earlier}; multiply their weights")
        raise ApiError(f"Data.{method} must come before Data.{earlier}")
