"""What every source of stored items offers. Workers import this, so it needs no TensorFlow."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ringleader.configs.errors import DataError
from ringleader.trainer.data.files.origins import unstaged
from ringleader.trainer.data.order import Positions, Seeds

# An array, or dicts and tuples of arrays.
Nest = Any
Request = tuple[Positions, Seeds]
Question = TypeVar("Question")
Answer = TypeVar("Answer")

_RAGGED = "if each is an example, use Data.from_index(..., varying=True).padded()"


@dataclass(frozen=True, slots=True)
class Field:
    """The type and shape of one array of an item; an axis that varies is None."""

    dtype: np.dtype
    shape: tuple[int | None, ...]

    def __repr__(self) -> str:
        return f"{'text' if self.dtype == object else self.dtype}{list(self.shape)}"


class Source(ABC):
    count: int
    classes: tuple[str, ...] | None = None
    varying = False  # items differ in shape, and so are read one at a time
    in_memory = False  # a read never waits, so nothing need read ahead
    paired = False  # an item is two, to be mixed
    unpacks = False  # it applies a scale_factor or add_offset, as a task may do too
    opaque = True  # only reading its items tells what they are: it has no fingerprint

    @abstractmethod
    def read(self, indices: Positions, seeds: Seeds) -> Nest:
        """These items, stacked along a new first axis."""

    def read_each(self, requests: Iterable[Request]) -> Iterator[Nest]:
        """The answer to each request in turn. A source may work ahead."""
        return (self.read(indices, seeds) for indices, seeds in requests)

    def layout(self, items: Nest) -> Nest:
        """The Fields that these stacked items must share with all others."""
        return map_nest(
            lambda a: Field(a.dtype, (None,) * (a.ndim - 1) if self.varying else a.shape[1:]), items
        )

    def describe(self, index: int) -> str:
        """Where an item is stored, for an error message."""
        return f"item {index}"

    def members(self, index: int, seed: Seeds) -> list[tuple[int, str]]:
        """The number and the description of each stored item that this read takes."""
        return [(index, self.describe(index))]

    def labels(self) -> np.ndarray | None:
        """The label of each item, if that is known without reading them."""
        return None

    def for_reading(self) -> "Source":
        """What one run of batches reads from, and may ask again for what it has not released."""
        return self

    def release(self, index: int) -> None:  # noqa: B027
        """The items before this one have been used."""

    def fingerprint(self) -> Iterator[bytes]:
        """What changes when the items do, unless it is opaque."""
        return iter(())

    def mismatch(self, index: int, found: Nest, other: int, expected: Nest) -> DataError:
        return DataError(
            f"{self.describe(index)} is {found}, but {self.describe(other)} is {expected}; items "
            "need the same fields and types, and the same shapes unless you pass varying=True"
        )

    def _read_in_threads(
        self, requests: Iterable[Request], threads: int, depth: int
    ) -> Iterator[Nest]:
        pool = ThreadPoolExecutor(threads, type(self).__name__)  # they end when it is dropped
        return ahead(pool, lambda request: self.read(*request), requests, depth)


def as_bytes(array: np.ndarray) -> bytes:
    """Text may be the names of files, which a map then reads."""
    return unstaged(repr(array.tolist())).encode() if array.dtype.hasobject else array.tobytes()


def stamp(path: Path) -> bytes:
    """A file's part of a fingerprint."""
    status, original = path.stat(), os.path.abspath(unstaged(str(path)))
    return os.fsencode(f"{original} {status.st_size} {status.st_mtime_ns}\0")


def map_nest(function: Callable[..., Any], nest: Nest, *others: Nest) -> Nest:
    """Dicts and tuples are structure; a list is data."""
    if isinstance(nest, Mapping):
        return {key: map_nest(function, nest[key], *(o[key] for o in others)) for key in nest}
    if isinstance(nest, tuple):
        parts = [map_nest(function, *part) for part in zip(nest, *others, strict=True)]
        return getattr(type(nest), "_make", tuple)(parts)
    return function(nest, *others)


def as_array(value: Any) -> np.ndarray:
    """Refuses what no tensor can hold, which TensorFlow would report with no hint of where."""
    if np.ma.is_masked(value):  # as netCDF4 returns; np.asarray would uncover the fill values
        if value.dtype.kind != "f":
            raise DataError("an array of integers has masked values; fill them with its .filled()")
        value = value.filled(np.nan)
    first = value[0] if isinstance(value, list) and value else value
    try:
        # NumPy's own bytes type drops trailing zeros.
        array = np.asarray(value, object if isinstance(first, bytes | str) else None)
    except ValueError:
        raise DataError(
            f"a list's rows differ in length, so it makes no array; {_RAGGED}"
        ) from None
    if array.dtype.kind in "mM" or array.dtype.type is np.void:
        raise DataError(f"a tensor cannot hold {array.dtype}; convert it to plain numbers")
    if array.dtype == object and array.size and isinstance(array.flat[0], np.ndarray):
        raise DataError(f"an array's rows differ in length; {_RAGGED}")
    if array.dtype == object and array.size and not isinstance(array.flat[0], bytes | str):
        raise DataError(f"expected numbers or text, not {type(array.flat[0]).__name__}")
    return array


def for_tensorflow(array: np.ndarray) -> np.ndarray:
    """NumPy's default float is 64 bits wide and Keras's 32; text travels as objects."""
    if array.dtype.kind == "f" and array.itemsize > 4:
        return array.astype(np.float32)
    if array.dtype.kind in "SUT":
        return array.astype(object)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def ahead(
    pool: Executor, work: Callable[[Question], Answer], questions: Iterable[Question], depth: int
) -> Iterator[Answer]:
    """Like `pool.map`, which would take in all of an endless plan before it gave an answer."""
    pending: deque[Future[Answer]] = deque()
    try:
        for question in questions:
            pending.append(pool.submit(work, question))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
