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
    """A dataset, made by a `from_...` method. Ringleader shuffles, shards and batches it.

    An *item* is what is stored, and an *example* is what the maps make of it. Each method returns a
    new Data.

    `files` is a file; a folder or a glob pattern, whose files are sorted by name; a brace pattern
    such as "train-{000..146}.tar", all of whose files must exist; a .txt list of names relative to
    itself; or a Python list of those.

    Call `subset` and `paired` first, then `weighted` or `balanced`, `mix` and `bucketed`.
    `precompute` follows `balanced`, and `expand` follows `mix` and `precompute`. `map` and `padded`
    may come anywhere.
    """

    @classmethod
    def from_arrays(cls, arrays: Nest) -> "Data":
        """An array, or a dict or tuple of arrays, with one row for each example.

        `read_numpy`, `read_idx` and `read_table` give such arrays from files. float64 becomes
        float32. Masked floats become NaN, and masked integers are refused.
        """
        return cls(Arrays(arrays))

    @classmethod
    def from_index(
        cls, count: int, read: Read, *, varying: bool = False, workers: int = 0
    ) -> "Data":
        """A custom loader: `read(index, rng)` returns one of `count` items.

        An item is NumPy values, numbers or text, alone or in dicts and tuples, converted as in
        `from_arrays`. Draw random numbers only from `rng`, a NumPy Generator. An exception makes
        the item a bad example.

        - `varying`: items may differ in shape. Every axis is then unknown, so state the fixed ones
          with `tf.ensure_shape` in a map.
        - `workers`: run `read` in this many processes for each rank and split, without MPI or a
          GPU. Each gets a copy of what `read` refers to, except that memory-mapped arrays and h5py
          objects are reopened, and models and variables are left out. A closure starts sooner and
          takes less memory than a method or top-level function, which imports the task's file and
          TensorFlow.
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
        """Examples `{"image": (height, width, channels)}`, with a "label" if there is one.

        - `source`: a folder whose sub-folders are the classes; a .txt list, whose lines have a name
          and then any labels; a CSV or Parquet table; or, without labels, a folder, a pattern or
          several paths.
        - `size`: one number or (height, width). Each image is resized to cover it, and cropped at
          the centre.
        - `channels`: 3 for RGB, or 1 for greyscale.
        - `classes`: the names in the order of their numbers, or `()` for no labels. By default,
          names are sorted after Unicode spaces, invisible characters and accents are normalised.
          Names that then differ only in case, spacing or a final dot are refused.
        - `root`: the folder that the names in a list or table are relative to, by default its own.
          Extensions may be left out, and backslashes and case are matched to the disk. If the first
          image is not there, all are sought at any depth below `root`, or without one, below
          train/, train_images/ or images/ for a train.csv.
        - `columns`: a table's column of file names, and then its label columns.
        - `workers`: with `size` and uint8, decode in this many processes instead of up to 8
          threads. Otherwise a map decodes, and this can only raise the 8 threads that read files.
        - `multi_label`: True gives a uint8 multi-hot vector, from names, class numbers or 0/1
          columns, and merges the rows of one image. Spaces separate names only if no label has a
          comma, semicolon, bar or tab. False takes a label such as "hot dog" as one name. By
          default, several numbers are a vector, and what is evidently several names is refused.
        - `dtype`: "uint16" or "float32" keeps the bit depth, as in `decode_image`.
        - `decode`: with False, "image" is the file's bytes, for `decode_image` in a map.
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
        """One example for each row of HDF5, NetCDF or MATLAB 7.3 datasets, file after file.

        A folder gives its .h5, .hdf5, .hdf and .he5 files, or else its .nc, .nc3, .nc4, .cdf,
        .netcdf and .mat files. `varying` and `workers` are as in `from_index`.

        - `fields`: lists datasets, or maps new names to them. The default is all that have rows,
          except coordinates such as `lat` beside `t(time, lat, lon)`.
        - `mask_and_scale`: unless it is False, `scale_factor`, `add_offset` and `_Unsigned` are
          applied. Values are NaN if `_FillValue`, `missing_value`, `valid_range`, `valid_min` or
          `valid_max` marks them, or NetCDF never wrote them. Such an integer stays as stored unless
          it is packed, but with True its row is a bad example. With None, a warning names each
          affected dataset. Times stay numbers in the file's units.
        """
        return cls(Hdf5Rows(files, fields, varying, workers, mask_and_scale))

    @classmethod
    def from_tfrecords(cls, files: Files, features: Mapping[str, Any] | None = None) -> "Data":
        """Uncompressed TFRecords: each record's bytes, or its `features` once parsed.

        `features` is as for `tf.io.parse_single_example`. A folder gives its files that end in
        .tfrecord, .tfrecords, .tfrec, .tf, .record or a number such as -00003-of-01024.
        """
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
        """Uncompressed WebDataset shards: one example for each key, a field for each extension.

        a/7.seg.png has the key a/7 and the extension seg.png. A key's members need not be adjacent,
        and a repeated extension starts another example. Links within a shard are followed, and
        hidden files are ignored.

        .cls, .cls2, .index, .inx and .id give an int64, .npy an array, .npz a dict of arrays, and
        any other extension its bytes. A further .gz is decompressed first.

        - `fields`: lists extensions, or maps new names to them. `{"image": "jpg;png"}` takes the
          first that a key has, and "__key__" gives the key.
        - `varying`: arrays may differ in shape.
        - `skip_incomplete`: leave out keys that lack a field, instead of refusing the shard.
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
        """The images or recordings that `ringleader pack` wrote, or only these `fields` of them.

        Images have the fields and classes of `from_images`, which describes the other arguments.

        A recording has a field for each HDF5 dataset, with those of the groups step_0, step_1, ...
        stacked in order. A uint8 dataset of shape (..., height, width, 3), with both sides at least
        8, stays encoded, so that a map decodes only the frames that it needs:
        `tf.io.decode_jpeg(recording["camera"][frame], channels=3)`.
        """
        packed = Packed(Path(folder), fields, size, dtype, decode)
        return cls(packed.records).map(packed.parse)

    @classmethod
    def from_dataset(cls, dataset: tf.data.Dataset | Part, *, count: int | None = None) -> "Data":
        """Stream unbatched examples from a `tf.data.Dataset`, which you shuffle yourself.

        Every rank reads all of it, and must get the same order. To shard the reading in training,
        pass a function `(index, shards)` that returns one shard; a shard that runs out starts
        again. A resume is exact only for a plain dataset whose passes are all the same.

        `count` is the number of examples in one pass, and is needed unless TensorFlow knows it.
        """
        return cls(Stream(dataset, count))

    @classmethod
    def mix(
        cls, sets: Sequence["Data"], weights: ArrayLike | None = None, count: int | None = None
    ) -> "Data":
        """Draw from each dataset, with its own maps, in proportion to its weight or else its size.

        `weights` need not add up to 1. `count` is the number of examples in an epoch, by default
        that of all datasets together. Each is drawn without replacement, across epochs too.
        Evaluation takes them whole, one after another; to score them separately, give each a split
        in `validate.splits`.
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
        """Preprocess or augment each example with TensorFlow code, `transform(example, seed)`.

        `seed` is for `tf.random.stateless_*` and `tf.image.stateless_*`. Keras's random layers use
        it automatically, except inside a further `tf.function`. Layers with the same `seed=` draw
        alike, as for an image and its mask. In evaluation, an example always has the same seed.
        """
        if not callable(transform):
            raise ApiError("Data.map takes a function of (example, seed)")
        if self._copies == 1:
            return replace(self, _item_maps=(*self._item_maps, transform))
        return replace(self, _example_maps=(*self._example_maps, transform))

    def expand(self, copies: int) -> "Data":
        """Make several examples of each item. Earlier maps run once, later ones for each copy.

        The copies are consecutive, so keep their number well below the batch size.
        """
        if self._copies > 1:
            raise ApiError("Data.expand applies only once")
        return replace(self, _copies=whole_number(copies, "the count for Data.expand", 1))

    def paired(self) -> "Data":
        """Examples `(item, another item at random)`, as for MixUp. Earlier maps apply to each.

        The second item is drawn uniformly, whatever `weighted` or `balanced` does to the first.
        """
        if isinstance(self._source, Stream) or self._copies > 1:
            raise ApiError("Data.paired needs random access, and must precede Data.expand")
        self._require_unsampled("paired")
        maps = tuple(map(on_both, self._item_maps))
        return replace(self, _source=Pairs(self._source), _item_maps=maps)

    def subset(self, items: slice | ArrayLike) -> "Data":
        """Only these stored items: a slice, a list of indices, or a boolean for each."""
        if isinstance(self._source, Stream):
            raise ApiError("Data.subset needs random access; use the dataset's own take and skip")
        self._require_unsampled("subset")
        return replace(self, _source=Subset(self._source, items))

    def precompute(self, function: Callable[[Nest], Nest], key: str = "") -> "Data":
        """Cache features: replace each example by its row of `function(batch)`, kept on disk.

        `function` returns a dict of numeric tensors. It may use what the task's `build` makes, but
        nothing that is trained. It gets 16 examples at a time, when they are first needed. Earlier
        maps draw their random numbers once, and later ones in every epoch.

        Results are kept for each split in ringleader/data/precomputed/, under $XDG_CACHE_HOME or
        ~/.cache. They are recomputed when the TensorFlow code, the variables or lookup tables that
        it reads, the arrays or labels, or a file's path, size or time change. Items of `from_index`
        are read once in each process and compared. Change `key` for anything else.
        """
        if isinstance(self._source, Stream):
            raise ApiError("Data.precompute needs random access; use the dataset's own cache")
        if self._copies > 1:
            self._require_unsampled("precompute")
        source = Precomputed(self, self._source, function, key)
        return Data(source, _sampler=self._sampler, _multiple=self._multiple)

    def weighted(self, weights: ArrayLike) -> "Data":
        """In training, draw each stored item in proportion to its weight, anew in every epoch.

        Sampling is stratified: in each epoch, an item's count is within two of its expectation.
        """
        self._require_index("weighted")
        self._require_unsampled("weighted")
        checked = arguments.checked_weights(weights, self._source.count, "weighted", "item")
        return replace(self, _sampler=Weighted(len(checked), lambda: checked, "weighted"))

    def balanced(self, labels: ArrayLike | None = None) -> "Data":
        """In training, draw all classes equally often, by oversampling and undersampling.

        `labels` has an integer, a name or a one-hot row for each stored item. The default is the
        field "label", or the y of (x, y), after the maps. Unless those are in memory or in a tar's
        index, and no map changes them, every rank reads up to 100,000 items to find them.
        """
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
        """After all maps, pad each variable-length axis at its end, with zeros or empty strings.

        It gets the length of the global batch's longest, rounded up to a `multiple`. In the task
        that length is `tf.shape(x)[1]`, and a position embedding must reach it. Evaluation pads
        consecutive batches of `validate.batch_size`, or else `train.batch_size`, without XLA.

        XLA compiles a step for each length up to 32 multiples, and longer batches run without it.
        If axes differ in length, that limit is on the product of their lengths in multiples.
        """
        return replace(self, _multiple=whole_number(multiple, "the multiple for Data.padded", 1))

    def bucketed(self, lengths: ArrayLike, boundaries: ArrayLike) -> "Data":
        """In training, make each global batch from items of similar length, so that it pads less.

        `lengths` has one for each stored item, and for a mix those of its datasets in turn. A
        boundary is the shortest length of a bucket, as in tf.data. Buckets take turns at random,
        and each item is drawn as often as without them. A bucket smaller than a batch repeats its
        items. The count of `expand` must divide the batch size, which cannot be amended.
        """
        self._require_index("bucketed")
        if isinstance(self._sampler, Bucketed):
            raise ApiError("Data.bucketed applies only once")
        count = self._source.count
        buckets = arguments.bucket_numbers(lengths, boundaries, count)
        return replace(self, _sampler=Bucketed(self._sampler or Shuffled(count), buckets))

    def _require_index(self, method: str) -> None:
        if isinstance(self._source, Stream):
            raise ApiError(f"Data.{method} needs random access, which Data.from_dataset lacks")

    def _require_unsampled(self, method: str) -> None:
        if self._sampler is None:
            return
        earlier = self._sampler.method
        if {method, earlier} <= {"weighted", "balanced"}:
            raise ApiError(f"Data.{method} would undo Data.{earlier}; multiply their weights")
        raise ApiError(f"Data.{method} must come before Data.{earlier}")
