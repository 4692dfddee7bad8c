"""HDF5 recordings as records: one for each file, with its time steps stacked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tensorflow as tf
from PIL import Image

from ringleader.configs.errors import DataError, UsageError
from ringleader.trainer.data.packing.images import Features, Settings, Sizes
from ringleader.trainer.data.scientific.variables import datasets, open_hdf5
from ringleader.trainer.data.sources.packed import PackManifest, StoredField

_STEP = re.compile(r"step_(\d+)/(.+)", re.IGNORECASE)
_SMALLEST_IMAGE = 8  # pixels a side; anything smaller is taken for a table of numbers


@dataclass(frozen=True)
class _Series:
    """One field of a recording: a dataset, or its namesake in each step."""

    parts: list[Any]
    stepped: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.parts), *self.parts[0].shape) if self.stepped else self.parts[0].shape

    @property
    def is_images(self) -> bool:
        shape = self.parts[0].shape
        sized = len(shape) >= 3 and shape[-1] == 3 and min(shape[-3:-1]) >= _SMALLEST_IMAGE
        return bool(sized and self.parts[0].dtype == np.uint8)

    def stored(self, name: str) -> StoredField:
        dtype = self.parts[0].dtype
        if self.is_images:
            return StoredField(dtype="string", shape=list(self.shape[:-3]))
        if h5py.check_string_dtype(dtype):
            return StoredField(dtype="string", shape=list(self.shape))
        if dtype.kind not in "biufc" or dtype.name in ("float128", "complex256"):
            raise DataError(f"{name} is of the type {dtype}, which no tensor can hold")
        return StoredField(dtype=dtype.name, shape=list(self.shape))


class Recordings:
    def __init__(self, paths: Sequence[Path], settings: Settings) -> None:
        """Looks at the layout of every file first, so that a misfit shows before the long part."""
        self._paths = paths
        self._settings = settings
        self.count = len(paths)
        self.manifest = PackManifest(kind="recordings")
        images = set()
        for path in paths:
            with open_hdf5(path) as file:
                try:
                    fields = _fields(file)
                    self._agree({name: series.stored(name) for name, series in fields.items()})
                except UsageError as error:
                    raise DataError(f"{path}: {error}") from None
                images |= {name for name, series in fields.items() if series.is_images}
        settings.check_patterns(sorted(images))

    def path(self, index: int) -> Path:
        return self._paths[index]

    def record(self, index: int) -> tuple[Features, Sizes]:
        features: Features = {}
        sizes = {}
        with open_hdf5(self._paths[index]) as file:
            for name, series in _fields(file).items():
                raw = tf.io.serialize_tensor(self._values(name, series)).numpy()
                how: str = self._settings.format_of(name) if series.is_images else "unchanged"
                features[name] = raw
                sizes[name, how] = (sum(p.id.get_storage_size() for p in series.parts), len(raw))
        return features, sizes

    def _values(self, name: str, series: _Series) -> tf.Tensor:
        stored = series.stored(name)
        if series.is_images:
            order = -1 if self._settings.is_bgr(name) else 1
            values = [
                self._settings.encode(Image.fromarray(part[frame][..., ::order]), name)
                for part in series.parts
                for frame in np.ndindex(part.shape[:-3])
            ]
        else:
            values = [part[()] for part in series.parts]
        dtype = object if stored.dtype == "string" else stored.dtype
        return tf.constant(np.array(values, dtype).reshape(series.shape[: len(stored.shape)]))

    def _agree(self, found: dict[str, StoredField]) -> None:
        known = self.manifest.fields = self.manifest.fields or found
        if odd := sorted(found.keys() ^ known.keys()):
            has = "has" if odd[0] in found else "lacks"
            raise DataError(f"it {has} {odd[0]}, unlike {self._paths[0]}; pack them apart")
        for name, new in found.items():
            old = known[name]
            if (old.dtype, len(old.shape)) != (new.dtype, len(new.shape)):
                raise DataError(
                    f"{name} is {new.dtype}{new.shape}, but in {self._paths[0]} it is "
                    f"{old.dtype}{old.shape}"
                )
            old.shape = [a if a == b else None for a, b in zip(old.shape, new.shape, strict=True)]


def _fields(file: Any) -> dict[str, _Series]:
    fields: dict[str, _Series] = {}
    steps: dict[int, dict[str, Any]] = {}
    for path, dataset in datasets(file).items():
        if dataset.shape is None:  # declared, and never given a value
            continue
        if not (step := _STEP.fullmatch(path)):
            fields[path] = _Series([dataset], stepped=False)
        elif steps.setdefault(int(step[1]), {}).setdefault(step[2], dataset) is not dataset:
            raise DataError(f"two groups have the step number {int(step[1])}")
    for name in sorted({name for step in steps.values() for name in step}):
        if name in fields:
            raise DataError(f"{name} is both at the top and in the steps; rename one")
        if lacking := [number for number in sorted(steps) if name not in steps[number]]:
            raise DataError(f"step_{lacking[0]} has no {name}, which other steps have")
        first, *_ = parts = [steps[number][name] for number in sorted(steps)]
        for part in parts:
            text = h5py.check_string_dtype(part.dtype) and h5py.check_string_dtype(first.dtype)
            if part.shape != first.shape or not (text or part.dtype == first.dtype):
                raise DataError(
                    f"{part.name} is {part.dtype}{list(part.shape)}, but {first.name} is "
                    f"{first.dtype}{list(first.shape)}"
                )
        fields[name] = _Series(parts, stepped=True)
    if not fields:
        raise DataError("it holds no datasets")
    return fields
