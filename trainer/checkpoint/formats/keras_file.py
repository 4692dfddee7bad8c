"""The weights in a .keras or HDF5 file. The model's description, which may hold code, is not read.

Keras stores a layer under its class and place, as `layers/dense_1/vars/0`. Here a layer that was
given a name goes by that name, as `hidden/0`, so that it is found in a model of another shape.
"""

import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np

from ringleader.trainer.checkpoint.formats.source import WeightSource
from ringleader.trainer.compat.keras_files import LISTS_OF_LAYERS, NOT_THE_MODEL, Layout

_NUMBER = re.compile(r"_\d+$")


class KerasFile(WeightSource):
    def __init__(self, path: Path) -> None:
        self.title = str(path)
        with ExitStack() as opened:
            source: Any = path
            if not h5py.is_hdf5(path):
                archive = opened.enter_context(zipfile.ZipFile(path))
                source = opened.enter_context(archive.open("model.weights.h5"))
            self._file = opened.enter_context(h5py.File(source, "r"))
            root = _within_file(self._file, "model_weights" * ("model_weights" in self._file))
            self._places = dict(_old_layout(root) if "layer_names" in root.attrs else _layout(root))
            self.shapes = {name: self._dataset(name).shape for name in self._places}
            if "optimizer/vars/0" in self._file:  # every Keras optimizer's count of steps
                count = _within_file(self._file, "optimizer/vars/0")
                self.step = None if count.shape else int(count[()])
            self._opened = opened.pop_all()

    def read(self, name: str) -> np.ndarray:
        dataset = self._dataset(name)
        array = np.asarray(dataset[()])
        return array.view("bfloat16") if dataset.attrs.get("dtype") == "bfloat16" else array

    def spellings(self, model: keras.Layer) -> Iterator[tuple[str, Any]]:
        layout = Layout(model)
        for given in (layout.names, {}):
            for layer, variables in layout.variables.items():
                for number, variable in variables.items():
                    yield _name(layer, number, given), variable

    def close(self) -> None:
        self._opened.close()

    def _dataset(self, name: str) -> h5py.Dataset:
        return _within_file(self._file, self._places[name])


def _within_file(group: h5py.Group, place: str) -> Any:
    """HDF5 would follow a link to any other file on this machine, or read the values from one."""
    found = group
    for name in filter(None, place.split("/")):
        if not isinstance(found.get(name, getlink=True), h5py.HardLink | None):
            raise ValueError(f"{place} is a link")
        found = found[name]
    if isinstance(found, h5py.Dataset) and (found.external or found.is_virtual):
        raise ValueError(f"{place} keeps its values in another file")
    return found


def _layout(root: h5py.Group) -> Iterator[tuple[str, str]]:
    places: list[str] = []
    root.visit(places.append)
    groups = {
        place.removesuffix("vars").rstrip("/"): root[place]
        for place in places
        if place.rpartition("/")[2] == "vars" and not place.startswith(NOT_THE_MODEL)
    }
    given = {layer: str(group.attrs.get("name", "")) for layer, group in groups.items()}
    for layer, group in groups.items():
        for number in group:
            yield _name(layer, number, given), f"{group.name}/{number}"


def _name(layer: str, number: str, given: Mapping[str, str]) -> str:
    parts = layer.split("/") if layer else []
    labels: list[str] = []
    for depth, part in enumerate(parts):
        name = given.get("/".join(parts[: depth + 1]))
        listed = depth > 0 and parts[depth - 1] in LISTS_OF_LAYERS
        if listed:
            labels.pop()
        named = listed and name and _NUMBER.sub("", name) != _NUMBER.sub("", part)
        labels.append(name if named and name else part)
    return "/".join([*labels, number])


def _old_layout(root: h5py.Group) -> Iterator[tuple[str, str]]:
    """Keras 2's, in which most published weights are: a group for each layer, by name."""
    for layer in root:
        group = _within_file(root, layer)
        for weight in group.attrs.get("weight_names", ()):
            place = weight.decode() if isinstance(weight, bytes) else str(weight)
            within = f"/{place}".rpartition(f"/{layer}/")[2].lstrip("/")
            yield f"{layer}/{within.removesuffix(':0')}", f"{group.name}/{place}"
