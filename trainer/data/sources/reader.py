"""A function that reads one item, run in the rank or in its worker processes."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from ringleader.configs.errors import ApiError, DataError, UsageError
from ringleader.trainer.data.order import Positions, Seeds
from ringleader.trainer.data.sources.source import (
    Field,
    Nest,
    Request,
    Source,
    as_array,
    for_tensorflow,
    map_nest,
)
from ringleader.trainer.data.sources.workers import Workers

Read = Callable[[int, np.random.Generator], Nest]


def whole_number(value: Any, name: str, least: int = 0) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ApiError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


class Reader(Source):
    errors_name_item = False
    # Training reads ahead while another split is scored, and readers may share a file or a buffer.
    guard: AbstractContextManager[Any] = threading.RLock()

    def __init__(self, count: int, read: Read, varying: bool, workers: int) -> None:
        if not callable(read):
            raise ApiError(f"read must be a function of (index, rng), not {type(read).__name__}")
        self.count = whole_number(count, "count")
        self.varying = varying
        self._read = read
        self._worker_count = whole_number(workers, "workers")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_workers"}

    def read(self, indices: Positions, seeds: Seeds, begin: Callable[[int], object] = id) -> Nest:
        """`begin` is told each index before it is read."""
        items: list[Nest] = []
        for index, seed in zip(indices.tolist(), seeds.tolist(), strict=True):
            begin(index)
            with self.guard:
                item = self._item(index, np.random.default_rng(seed))
            layout = map_nest(lambda array: Field(array.dtype, array.shape), item)
            if not items:
                expected = layout
            elif layout != expected:
                raise self.mismatch(index, layout, int(indices[0]), expected)
            items.append(item)
        return map_nest(lambda *arrays: np.stack(arrays), *items)

    def read_each(self, requests: Iterable[Request]) -> Iterator[Nest]:
        if self._worker_count:
            return self._workers.read_each(requests)
        return super().read_each(requests)

    @cached_property
    def _workers(self) -> Workers:
        """Started at the first batch, and kept, so that each validation need not wait for them."""
        return Workers(self, self._worker_count)

    def _item(self, index: int, rng: np.random.Generator) -> Nest:
        try:
            # Copied, since a reader may fill the same buffer again for the next item.
            return map_nest(lambda x: for_tensorflow(as_array(x)).copy(), self._read(index, rng))
        except UsageError as error:
            if self.errors_name_item:
                raise
            kind = ApiError if isinstance(error, ApiError) else DataError
            raise kind(f"{self.describe(index)}: {error}") from None
        except (Exception, SystemExit) as error:
            failure = error
            if isinstance(error, StopIteration | SystemExit):  # these would pass for a clean end
                failure = RuntimeError(f"the reader raised {error!r}")
                failure.__cause__ = error
            failure.add_note(f"while reading {self.describe(index)}")
            raise failure from failure.__cause__
