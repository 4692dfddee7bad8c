"""A folder that `ringleader pack` wrote: shards of tf.train.Example, and pack.json about them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import tensorflow as tf
from pydantic import BaseModel, ValidationError

from ringleader.configs.errors import ApiError, DataError, suggestion
from ringleader.configs.reading.text import read_text
from ringleader.trainer.data.images.decoding import decode_image
from ringleader.trainer.data.images.options import Size, checked_decoding
from ringleader.trainer.data.retrying import retrying
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.data.sources.tfrecord import TFRecords

MANIFEST = "pack.json"
# The names that TensorFlow's own ImageNet shards use.
ENCODED, LABEL, FILENAME = "image/encoded", "image/class/label", "image/filename"


class StoredField(BaseModel):
    """One field of a recording: a serialised tensor, whose elements may be encoded images."""

    dtype: str
    shape: list[int | None]


class PackManifest(BaseModel):
    format: Literal[1] = 1
    kind: Literal["images", "recordings"]
    shards: dict[str, int] = {}  # the number of records in each file
    classes: tuple[str, ...] | None = None
    label: Literal["int64", "float32"] | None = None
    label_shape: tuple[int, ...] = ()
    fields: dict[str, StoredField] = {}


class Packed:
    def __init__(
        self, folder: Path, fields: Sequence[str] | None, size: Size, dtype: Any, decode: bool
    ) -> None:
        self._manifest = manifest = _read_manifest(folder)
        sides, kind = checked_decoding(size, 3, dtype, decode)
        self._decoder = partial(decode_image, size=sides, dtype=kind) if decode else None
        images = manifest.kind == "images"
        known = ["image", *["label"] * bool(manifest.label)] if images else list(manifest.fields)
        self._fields = [fields] if isinstance(fields, str) else list(fields or known)
        for name in self._fields:
            if name not in known:
                raise ApiError(f"{folder} has no field called {name}; {suggestion(name, known)}")
        if (sides or kind != "uint8") and not images:
            raise ApiError(f"{folder} holds recordings, and size and dtype are only for images")
        self.records = TFRecords([folder / name for name in manifest.shards], manifest.classes)
        if self.records.count != (expected := sum(manifest.shards.values())):
            raise DataError(
                f"{folder} has {self.records.count} records, but {expected} were packed; copy or "
                "pack it again"
            )

    def parse(self, record: tf.Tensor, seed: tf.Tensor) -> Nest:
        item = self._image(record) if self._manifest.kind == "images" else self._recording(record)
        return {name: item[name] for name in self._fields}

    def _image(self, record: tf.Tensor) -> Nest:
        features = {ENCODED: tf.io.FixedLenFeature([], tf.string)}
        if self._manifest.label:
            features[LABEL] = tf.io.FixedLenFeature(
                self._manifest.label_shape, self._manifest.label
            )
        parsed = tf.io.parse_single_example(record, features)
        image = self._decoder(parsed[ENCODED]) if self._decoder else parsed[ENCODED]
        return {"image": image, "label": parsed.get(LABEL)}

    def _recording(self, record: tf.Tensor) -> Nest:
        features = dict.fromkeys(self._fields, tf.io.FixedLenFeature([], tf.string))
        stored = self._manifest.fields
        return {
            name: tf.ensure_shape(tf.io.parse_tensor(raw, stored[name].dtype), stored[name].shape)
            for name, raw in tf.io.parse_single_example(record, features).items()
        }


@retrying
def _read_manifest(folder: Path) -> PackManifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise DataError(
            f"there is no {path}: Data.from_pack reads what `ringleader pack` wrote, and "
            "Data.from_tfrecords any other shards"
        )
    try:
        return PackManifest.model_validate_json(read_text(path, 64 << 20, DataError))
    except ValidationError as error:
        cause = error.errors()[0]["msg"]
        raise DataError(f"{path} is damaged, or from a newer Ringleader: {cause}") from None
