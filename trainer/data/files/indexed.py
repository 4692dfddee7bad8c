"""What TFRecord and WebDataset shards share: an index that is made once, and open descriptors."""

import os
import resource
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from ringleader.configs.errors import DataError
from ringleader.trainer.data.files.cache import derived

# Each takes two descriptors, and MPI needs its share of the process's limit.
_OPEN_SHARDS = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8, 2048)


@dataclass(frozen=True, eq=False)
class IndexedFile:
    path: Path
    index: Path
    count: int  # of examples
    size: int

    def moved(self, what: str) -> DataError:
        return DataError(
            f"{what} is not where the index says. If the shard was changed during the run, resume; "
            f"if not, delete {self.index}"
        )


def index_of(
    path: Path, kind: str, write: Callable[[Path, BinaryIO], None], sound: Callable[[Path], bool]
) -> Path:
    def write_if_readable(index: BinaryIO) -> None:
        if not os.access(path, os.R_OK):  # an OSError would be blamed on the index's folder
            raise DataError(f"cannot read {path}: Permission denied")
        write(path, index)

    return derived(path, kind, write_if_readable, sound, beside=True)


class Descriptors:
    """Closed once the cache has dropped them and no thread is still reading."""

    def __init__(self, file: IndexedFile) -> None:
        self.shard, self.index = map(self._open, (file.path, file.index))

    def _open(self, path: Path) -> int:
        descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        return descriptor


opened = lru_cache(_OPEN_SHARDS)(Descriptors)
