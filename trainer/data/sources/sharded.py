"""The items of a set of indexed files, numbered in the order of the files."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ringleader.trainer.data.files.indexed import IndexedFile
from ringleader.trainer.data.order import Positions
from ringleader.trainer.data.sources.source import Nest, Request, Source, stamp

_THREADS = 4
# Threads hide a file server's latency, but for smaller items they only contend for the GIL.
_THREADED_BYTES = 16 << 10


class Sharded(Source):
    opaque = False

    def __init__(self, files: Sequence[IndexedFile], counts: Iterable[int]) -> None:
        self._files = files
        self._starts = np.cumsum([0, *counts])
        self.count = int(self._starts[-1])

    def read_each(self, requests: Iterable[Request]) -> Iterator[Nest]:
        if sum(file.size for file in self._files) < _THREADED_BYTES * self.count:
            return super().read_each(requests)
        return self._read_in_threads(requests, _THREADS, _THREADS)

    def fingerprint(self) -> Iterator[bytes]:
        return (stamp(file.path) for file in self._files)

    def _locate(self, indices: Positions) -> Iterator[tuple[int, int]]:
        """The number of each item's file, and its own among that file's items."""
        places = np.searchsorted(self._starts, indices, "right") - 1
        return zip(places.tolist(), (indices - self._starts[places]).tolist(), strict=True)
