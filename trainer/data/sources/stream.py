"""A user's own tf.data.Dataset, which can only be read in order.

Ranks cannot fall out of step, because none ever asks whether there is more: the count fixes the
number of batches, and in training a dataset that runs out starts again.
"""

import copy
import re
import threading
import time
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import tensorflow as tf

from ringleader.cluster.guard.failures import RunFailure, summary
from ringleader.configs.errors import ApiError, DataError
from ringleader.trainer.data.order import Positions, Seeds
from ringleader.trainer.data.retrying import Retry, passing_error
from ringleader.trainer.data.sources.reader import whole_number
from ringleader.trainer.data.sources.source import Field, Nest, Source, as_bytes, map_nest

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
        return self.for_reading().read(indices, seeds)

    def for_reading(self) -> Source:
        return _Cursor(self)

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
                for chunk in self._one_pass(chunks):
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
                    f"this rank's shard of the {self._split} dataset is empty; it must split into "
                    f"{self._parts} shards, so use more files or fewer ranks"
                )
            if not seen:
                raise DataError(f"the {self._split} data is empty: its dataset has no examples")
            if not self._training and seen < self.count:
                raise DataError(
                    f"the {self._split} dataset ended after {seen} examples, but its count is "
                    f"{self.count}; pass count={seen}"
                )

    def _one_pass(self, chunks: tf.data.Dataset) -> Iterator[Nest]:
        """An iterator that has raised has skipped something, so a retry needs a new one."""
        done, last, retry, failure = 0, None, None, None
        while True:
            try:
                rest = (
                    self._taken_up(chunks, done, last, retry)
                    if retry
                    else chunks.as_numpy_iterator()
                )
                if rest is None:
                    raise RunFailure(
                        "storage",
                        f"reading the {self._split} dataset failed ({failure}), and it cannot "
                        "continue where it was, since its passes differ or take too long; resume",
                    )
                for last in rest:
                    done, retry = done + 1, None
                    yield last
                return
            except tf.errors.OpError as error:
                if not passing_error(error):
                    raise
                retry, failure = retry or Retry(), summary(error)
                retry.wait(error, f"the {self._split} dataset")

    def _taken_up(
        self, chunks: tf.data.Dataset, done: int, last: Nest, retry: Retry
    ) -> Iterator[Nest] | None:
        """A new pass, after the chunks that are `done`, provided that it repeats the broken one."""
        few = _CHUNK if self.varying else 1
        one, other = (list(islice(chunks.as_numpy_iterator(), few)) for _ in range(2))
        if _content(one) != _content(other):
            return None
        rest, chunk = chunks.as_numpy_iterator(), None
        for _ in range(done):
            if time.monotonic() > retry.deadline:
                return None
            chunk = next(rest, None)
        return rest if _content(chunk) == _content(last) else None


class _Cursor(Source):
    """Goes through a stream once. It keeps what is being worked on, in case a map fails."""

    def __init__(self, stream: Stream) -> None:
        self.count, self.varying = stream.count, stream.varying
        self._stream, self._lock = stream, threading.Lock()
        self._examples: Iterator[tuple[Nest, int]] | None = None
        self._failure: Exception | None = None
        self._next = self._released = 0
        self._kept: dict[int, Nest] = {}

    def read(self, indices: Positions, seeds: Seeds) -> Nest:
        with self._lock:
            released = self._released
            for index in [index for index in self._kept if index < released]:
                del self._kept[index]
            for index in indices.tolist():
                if index not in self._kept:
                    self._kept[index] = self._fetch(index, len(indices))
            chosen = [self._kept[index] for index in indices.tolist()]
        return map_nest(lambda *arrays: np.stack(arrays), *chosen)

    def release(self, index: int) -> None:
        self._released = index

    def _fetch(self, index: int, batch: int) -> Nest:
        stream = self._stream
        if self._failure:
            raise self._failure
        if self._examples is None or (index < self._next and stream._parts == 1):
            self._examples, self._next = stream._examples(), index - stream._skipped(index, batch)
        elif stream._parts > 1:  # all of a part is this rank's own
            self._next = index
        try:
            while self._next <= index:
                chunk, row = next(self._examples)
                self._next += 1
        except Exception as error:
            self._failure = error
            raise
        return map_nest(lambda array: array[row, ...], chunk)


def _content(chunks: Nest) -> list[bytes]:
    return [as_bytes(array) for array in tf.nest.flatten(chunks) if array is not None]


def with_own_type(error: Exception) -> Exception:
    """TensorFlow keeps only the traceback's text of what a py_function or a generator raised."""
    last = str(error).rpartition("Traceback (most recent call last):")[2]  # of a chain of errors
    for kind in (DataError, ApiError):
        if found := re.search(rf"^{kind.__module__}.{kind.__name__}: (.*?)\n\n", last, re.M | re.S):
            own = kind(found[1])
            own.__context__, own.__suppress_context__ = error, True
            return own
    return error


def _checked(dataset: object) -> tf.data.Dataset:
    if not isinstance(dataset, tf.data.Dataset):
        raise ApiError(f"Data.from_dataset takes a tf.data.Dataset, not {type(dataset).__name__}")
    if not all(isinstance(spec, tf.TensorSpec) for spec in tf.nest.flatten(dataset.element_spec)):
        raise ApiError("Data.from_dataset takes dense tensors; pad ragged or sparse ones")
    return dataset
