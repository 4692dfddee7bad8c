"""Each item of another source, together with a second one that its seed picks."""

from collections.abc import Iterable, Iterator

import numpy as np

from ringleader.configs.errors import DataError
from ringleader.trainer.data.order import Positions, Seeds
from ringleader.trainer.data.sources.source import Nest, Request, Source


class Pairs(Source):
    paired = True

    def __init__(self, single: Source) -> None:
        if single.count < 2:
            raise DataError(f"Data.paired needs at least two items, but has {single.count}")
        self._single = single
        self.count, self.classes, self.varying = single.count, single.classes, single.varying
        self.opaque, self.unpacks = single.opaque, single.unpacks

    def read(self, indices: Positions, seeds: Seeds) -> Nest:
        return tuple(self._single.read(*half) for half in self._halves(indices, seeds))

    def read_each(self, requests: Iterable[Request]) -> Iterator[Nest]:
        answers = self._single.read_each(half for each in requests for half in self._halves(*each))
        return zip(answers, answers, strict=True)

    def layout(self, items: Nest) -> Nest:
        return tuple(map(self._single.layout, items))

    def describe(self, index: int) -> str:
        return f"{self._single.describe(index)} (or the item paired with it)"

    def members(self, index: int, seed: Seeds) -> list[tuple[int, str]]:
        halves = self._halves(np.array([index]), seed[None])
        return [x for (one,), (own,) in halves for x in self._single.members(int(one), own)]

    def labels(self) -> np.ndarray | None:
        return self._single.labels()

    def fingerprint(self) -> Iterator[bytes]:
        return self._single.fingerprint()

    def _halves(self, indices: Positions, seeds: Seeds) -> tuple[Request, Request]:
        draws = (seeds[:, 0].astype("int64") << 31) | seeds[:, 1]
        others = (indices + 1 + draws % (self.count - 1)) % self.count
        # Reversed, so that a reader draws differently for the two.
        return (indices, seeds), (others, seeds[:, ::-1])
