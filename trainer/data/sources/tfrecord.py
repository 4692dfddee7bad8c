"""The records of a set of TFRecord shards, numbered in the order of the files."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ringleader.trainer.data.files.cache import for_each_shard
from ringleader.trainer.data.files.shard import Shard
from ringleader.trainer.data.order import Positions, Seeds
from ringleader.trainer.data.sources.sharded import Sharded
from ringleader.trainer.data.sources.source import Nest

# Compressed shards match too, so that they are refused and not passed over.
TFRECORD = re.compile(
    r"(\.(tf|tfrec|tfrecords?|records?)(-\d+)?|[-_]\d+-of-\d+)(\.(gz|gzip|z|zlib))?$", re.IGNORECASE
)


class TFRecords(Sharded):
    def __init__(self, paths: Sequence[Path], classes: tuple[str, ...] | None = None) -> None:
        self._shards = for_each_shard(Shard.indexed, paths)
        super().__init__(self._shards, (shard.count for shard in self._shards))
        self.classes = classes

    def read(self, indices: Positions, seeds: Seeds) -> Nest:
        records = [self._shards[place].read(number) for place, number in self._locate(indices)]
        return np.array(records, object)

    def describe(self, index: int) -> str:
        place, number = next(self._locate(np.array([index])))
        return self._shards[place].describe(number)
