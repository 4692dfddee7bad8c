"""Chosen items of another source."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from ringleader.configs.errors import ApiError
from ringleader.trainer.data.order import Positions, Seeds
from ringleader.trainer.data.sources.source import Nest, Request, Source


class Subset(Source):
    def __init__(self, whole: Source, chosen: slice | ArrayLike) -> None:
        self._whole = whole
        self._chosen = _indices(chosen, whole.count)
        self.count, self.classes, self.varying = len(self._chosen), whole.classes, whole.varying
        self.opaque, self.paired, self.unpacks = whole.opaque, whole.paired, whole.unpacks
        self.in_memory = whole.in_memory

    def read(self, indices: Positions, seeds: Seeds) -> Nest:
        return self._whole.read(self._in_whole(indices), seeds)

    def read_each(self, requests: Iterable[Request]) -> Iterator[Nest]:
        return self._whole.read_each((self._in_whole(own), seeds) for own, seeds in requests)

    def layout(self, items: Nest) -> Nest:
        return self._whole.layout(items)

    def describe(self, index: int) -> str:
        return self._whole.describe(int(self._chosen[index]))

    def members(self, index: int, seed: Seeds) -> list[tuple[int, str]]:
        return self._whole.members(int(self._chosen[index]), seed)

    def labels(self) -> np.ndarray | None:
        labels = self._whole.labels()
        return None if labels is None else labels[self._in_whole(np.arange(self.count))]

    def fingerprint(self) -> Iterator[bytes]:
        yield from self._whole.fingerprint()
        for start in range(0, self.count, 1 << 20):  # a slice may be too long for one array
            yield self._in_whole(np.arange(start, min(start + (1 << 20), self.count))).tobytes()

    def _in_whole(self, indices: Positions) -> Positions:
        if isinstance(self._chosen, range):
            return self._chosen.start + self._chosen.step * indices
        return self._chosen[indices]


def _indices(chosen: slice | ArrayLike, count: int) -> range | Positions:
    if isinstance(chosen, slice):
        return range(count)[chosen]
    array = np.asarray(chosen)
    if array.dtype == bool and array.shape == (count,):
        return np.flatnonzero(array)
    whole_numbers = array.ndim == 1 and (array.dtype.kind in "iu" or not array.size)
    if not whole_numbers or ((array < 0) | (array >= count)).any():
        raise ApiError(
            f"Data.subset takes a slice, indices from 0 to {count - 1}, or {count} booleans"
        )
    return array.astype(np.int64)
