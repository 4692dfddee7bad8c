"""A user's own tf.data.Dataset, which can only be read in order.

Ranks cannot fall out of step, because none ever asks whether there is more: the count fixes the
number of batches, and in training a dataset that runs out starts again.
"""

import copy
import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import tensorflow as tf

from ringleader.configs.errors import ApiError, DataError
from ringleader.trainer.data.order import Positions, Seeds
from ringleader.trainer.data.sources.reader import whole_number
from ringleader.trainer.data.sources.source import Field, Nest, Request, Source, map_nest

Part = Callable[[int, int], tf.data.Dataset]

_CHUNK = 32  # examples that one call fetches from TensorFlow


class Stream(Source):
    """An index here is a position in the endlessly repeated dataset."""

    def __init__(self, dataset: tf.data.Dataset | Part, count: int | None) -> None:
        self._part = dataset if callable(dataset) else None
        self._dataset = _checked(self._part(0, 1) if self._part else dataset)
        self._parts = 1
        self._split = ""
        self._training = False
        self._first_chunk: Nest = None
        specs = tf.nest.flatten(self._dataset.element_spec)
        self.varying = not all(spec.shape.is_fully_defined() for spec in specs)
        # Counting it here would be slow, and ranks that counted differently would hang.
        known = int(self._dataset.cardinality())
        if count is None and known < 0:
            raise ApiError(
                "TensorFlow does not know this dataset's length, so Data.from_dataset needs "
                "count=, the number of examples in one pass"
            )
        self.count = known if count is None else whole_number(count, "count")

    def for_rank(self, split: str, training: bool, rank: int, ranks: int) -> "Stream":
        """Scoring reads the whole, as parts of unknown lengths would not fill its batches."""
        own = copy.copy(self)
        own._split, own._training = split, training
        if training and self._part and ranks > 1:
            own._dataset, own._parts = _checked(self._part(rank, ranks)), ranks
        return own

    def beginning(self) -> "Stream":
        """The first examples that it has read. Another pass would move a seeded shuffle on."""
        kept = Stream(tf.data.Dataset.from_tensor_slices(self._first_chunk), None)
        kept._dataset = kept._dataset.repeat()
        return kept

    def read(self, indices: Positions, seeds: Seeds) -> Nest:
        return next(self.read_each([(indices, seeds)]))

    def read_each(self, requests: Iterable[Request]) -> Iterator[Nest]:
        examples, cursor = None, 0
        for indices, _ in requests:
            chosen = []
            for index in indices.tolist():
                if examples is None or (index < cursor and self._parts == 1):
                    examples, cursor = self._examples(), index - self._skipped(index, len(indices))
                elif self._parts > 1:  # all of a part is this rank's own
                    cursor = index
                while cursor <= index:
                    chunk, row = next(examples)
                    cursor += 1
                chosen.append(map_nest(lambda array, row=row: array[row, ...], chunk))
            yield map_nest(lambda *arrays: np.stack(arrays), *chosen)

    def layout(self, items: Nest) -> Nest:
        def field(array: np.ndarray, spec: tf.TensorSpec) -> Field:
            known = spec.shape.rank is not None
            return Field(array.dtype, tuple(spec.shape) if known else (None,) * (array.ndim - 1))

        return map_nest(field, items, self._dataset.element_spec)

    def describe(self, index: int) -> str:
        return f"example {index % self.count}"

    def _skipped(self, index: int, batch: int) -> int:
        """How far into its pass a resumed run is. For a part this is an estimate, and a low one."""
        done = index % self.count
        return done if self._parts == 1 else max(done // self._parts - batch, 0)

    def _examples(self) -> Iterator[tuple[Nest, int]]:
        options = tf.data.Options()
        if not self._dataset.options().threading.private_threadpool_size:
            # Zero means a thread for each core. The shared pool may be taken up by the step.
            options.threading.private_threadpool_size = 0
        chunks = self._dataset.batch(1 if self.varying else _CHUNK).with_options(options)
        while True:
            seen = 0
            try:
                for chunk in chunks.as_numpy_iterator():
                    if self._first_chunk is None:
                        self._first_chunk = chunk
                    rows = len(tf.nest.flatten(chunk)[0])
                    yield from ((chunk, row) for row in range(rows))
                    seen += rows
            except tf.errors.OpError as error:
                failure = with_own_type(error)
                failure.add_note(f"in the {self._split} dataset, after {seen} examples")
                raise failure from None
            if not seen and self._parts > 1:
                raise DataError(
                    f"this rank's part of the {self._split} dataset is empty; it must split into "
                    f"{self._parts} parts, so use more files or fewer ranks"
                )
            if not seen:
                raise DataError(f"the {self._split} data is empty: its dataset has no examples")
            if not self._training and seen < self.count:
                raise DataError(
                    f"the {self._split} dataset ended after {seen} examples, but its count is "
                    f"{self.count}; pass count={seen}"
                )


def with_own_type(error: Exception) -> Exception:
    """TensorFlow keeps only the traceback's text of what a py_function or a generator raised."""
    last = str(error).rpartition("Traceback (most recent call last):")[2]  # of a chain of errors
    for kind in (DataError, ApiError):
        if found := re.search(rf"^{kind.__module__}.{kind.__name__}: (.*?)\n\n", last, re.M | re.S):
            return kind(found[1])
    return error


def _checked(dataset: object) -> tf.data.Dataset:
    if not isinstance(dataset, tf.data.Dataset):
        raise ApiError(f"Data.from_dataset takes a tf.data.Dataset, not {type(dataset).__name__}")
    if not all(isinstance(spec, tf.TensorSpec) for spec in tf.nest.flatten(dataset.element_spec)):
        raise ApiError("Data.from_dataset takes dense tensors; pad ragged or sparse ones")
    return dataset
