"""A user's own function that reads one item."""

from collections.abc import Callable, Mapping

import numpy as np

from ringleader.configs.errors import UsageError
from ringleader.trainer.data.order import Positions, Seeds
from ringleader.trainer.data.sources.source import Nest, Source, for_tensorflow

Read = Callable[[int, np.random.Generator], Nest]


class Reader(Source):
    def __init__(self, count: int, read: Read, varying: bool) -> None:
        self.count = int(count)
        self.varying = varying
        self._read = read

    def read(self, indices: Positions, seeds: Seeds) -> Nest:
        items = []
        for index, seed in zip(indices.tolist(), seeds.tolist(), strict=True):
            try:
                items.append(self._read(index, np.random.default_rng(seed)))
            except Exception as error:
                error.add_note(f"while reading {self.describe(index)}")
                raise
        return self._stack(items, indices)

    def _stack(self, items: list[Nest], indices: Positions) -> Nest:
        if isinstance(items[0], Mapping):
            return {key: self._stack([item[key] for item in items], indices) for key in items[0]}
        if isinstance(items[0], tuple):
            return tuple(self._stack(list(part), indices) for part in zip(*items, strict=True))
        arrays = [for_tensorflow(item) for item in items]
        for index, array in zip(indices.tolist(), arrays, strict=True):
            if array.shape != arrays[0].shape:
                raise UsageError(
                    f"{self.describe(index)} has shape {array.shape}, but "
                    f"{self.describe(int(indices[0]))} has {arrays[0].shape}; "
                    "pass varying=True if items may differ in shape"
                )
        return np.stack(arrays)
