"""The records of a set of TFRecord shards, numbered in the order of the files."""

import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ringleader.trainer.data.files.cache import for_each_shard
from ringleader.trainer.data.files.shard import Shard
from ringleader.trainer.data.order import Positions, Seeds
from ringleader.trainer.data.sources.source import Nest, Request, Source, ahead, stamp

# Compressed shards match too, so that they are refused and not passed over.
TFRECORD = re.compile(
    r"(\.(tf|tfrec|tfrecords?|records?)(-\d+)?|[-_]\d+-of-\d+)(\.(gz|gzip|z|zlib))?$", re.IGNORECASE
)

_THREADS = 4
# Threads hide a file server's latency, but for smaller records they only contend for the GIL.
_THREADED_BYTES = 16 << 10


class TFRecords(Source):
    opaque = False

    def __init__(self, paths: Sequence[Path], classes: tuple[str, ...] | None = None) -> None:
        self._shards = for_each_shard(Shard.indexed, paths)
        self._starts = np.cumsum([0, *(shard.count for shard in self._shards)])
        self.count = int(self._starts[-1])
        self.classes = classes

    def read(self, indices: Positions, seeds: Seeds) -> Nest:
        return np.array([shard.read(number) for shard, number in self._locate(indices)], object)

    def read_each(self, requests: Iterable[Request]) -> Iterator[Nest]:
        if sum(shard.size for shard in self._shards) < _THREADED_BYTES * self.count:
            return super().read_each(requests)
        pool = ThreadPoolExecutor(_THREADS, "records")  # its threads end when it is dropped
        return ahead(pool, lambda request: self.read(*request), requests, _THREADS)

    def describe(self, index: int) -> str:
        shard, number = next(self._locate(np.array([index])))
        return shard.describe(number)

    def fingerprint(self) -> Iterator[bytes]:
        return (stamp(shard.path) for shard in self._shards)

    def _locate(self, indices: Positions) -> Iterator[tuple[Shard, int]]:
        places = np.searchsorted(self._starts, indices, "right") - 1
        shards = (self._shards[place] for place in places.tolist())
        return zip(shards, (indices - self._starts[places]).tolist(), strict=True)
