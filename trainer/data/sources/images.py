"""The files of a catalogue: as bytes for a map to decode, or scaled to one size by Pillow."""

import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import islice

import numpy as np
from PIL import Image, ImageOps

from ringleader.trainer.data.files.catalogue import Catalogue
from ringleader.trainer.data.images.pillow import read_file, to_rgb
from ringleader.trainer.data.order import Positions, Seeds
from ringleader.trainer.data.sources.reader import Reader
from ringleader.trainer.data.sources.source import Nest, Request, Source, for_tensorflow, stamp

_THREADS = 8  # they hide a file server's latency; more would contend for the GIL
_BYTES_AHEAD = 256 << 20


class _Catalogued(Source):
    opaque = False
    _catalogue: Catalogue

    def describe(self, index: int) -> str:
        return str(self._catalogue.path(index))

    def labels(self) -> np.ndarray | None:
        return self._catalogue.labels

    def fingerprint(self) -> Iterator[bytes]:
        yield from (stamp(self._catalogue.path(index)) for index in range(self.count))
        if self._catalogue.labels is not None:
            yield self._catalogue.labels.tobytes()


class EncodedImages(_Catalogued):
    def __init__(self, catalogue: Catalogue, threads: int) -> None:
        self.count, self.classes = len(catalogue), catalogue.classes
        self._catalogue = catalogue
        self._threads = max(threads, _THREADS)

    def read(self, indices: Positions, seeds: Seeds) -> Nest:
        root, names = os.fspath(self._catalogue.root), map(self._catalogue.name, indices.tolist())
        # A Path would take as long as reading a cached file does.
        files = [read_file(os.path.join(root, name)) for name in names]
        items, labels = {"image": np.array(files, object)}, self._catalogue.labels
        return items if labels is None else items | {"label": for_tensorflow(labels[indices])}

    def read_each(self, requests: Iterable[Request]) -> Iterator[Nest]:
        """The first batch tells how many may be read ahead."""
        requests = iter(requests)
        for request in islice(requests, 1):
            yield (first := self.read(*request))
            depth = min(_BYTES_AHEAD // sum(map(len, first["image"])), self._threads)
            del first
            yield from self._read_in_threads(requests, self._threads, max(depth, 1))


class ScaledImages(_Catalogued, Reader):
    errors_name_item = True
    guard = nullcontext()

    def __init__(
        self, catalogue: Catalogue, size: tuple[int, int], channels: int, workers: int
    ) -> None:
        self.classes = catalogue.classes
        self._catalogue = catalogue
        self._size = size
        self._channels = channels
        super().__init__(len(catalogue), self._decode, False, workers)

    def read_each(self, requests: Iterable[Request]) -> Iterator[Nest]:
        threads = min(len(os.sched_getaffinity(0)), _THREADS)
        if self._worker_count or threads == 1:
            return super().read_each(requests)
        return self._read_in_threads(requests, threads, threads)  # Pillow works without the GIL

    def _decode(self, index: int, rng: np.random.Generator) -> Nest:
        path = self._catalogue.path(index)
        image = to_rgb(read_file(path), f"the image {path}")
        image = ImageOps.fit(image, self._size[::-1], Image.Resampling.BILINEAR)
        pixels = np.asarray(image if self._channels == 3 else image.convert("L"))
        item = {"image": np.atleast_3d(pixels)}
        labels = self._catalogue.labels
        return item if labels is None else item | {"label": labels[index]}
