"""Images as records: how `pack` encodes them, and its records for image files."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

import tensorflow as tf
from PIL import ExifTags, Image

from ringleader.configs.errors import UsageError
from ringleader.trainer.data.files.catalogue import find_images
from ringleader.trainer.data.sources.images import open_image
from ringleader.trainer.data.sources.packed import ENCODED, FILENAME, LABEL, Manifest


@dataclass(frozen=True)
class Settings:
    short_side: int | None = None
    quality: int = 95
    lossless: Sequence[str] = ()
    bgr: Sequence[str] = ()
    labels: bool = True
    shard_bytes: int = 128 * 10**6

    def format_of(self, name: str) -> Literal["JPEG", "PNG"]:
        return "PNG" if matches(name, self.lossless) else "JPEG"

    def shrinks(self, image: Image.Image) -> bool:
        return self.short_side is not None and min(image.size) > self.short_side

    def encode(self, image: Image.Image, name: str) -> bytes:
        if self.short_side and self.shrinks(image):
            width, height = (round(side * self.short_side / min(image.size)) for side in image.size)
            image = image.resize((width, height), Image.Resampling.BICUBIC)
        image.info = {}  # a profile for grey or CMYK would not describe these pixels
        image.save(encoded := io.BytesIO(), self.format_of(name), quality=self.quality)
        return encoded.getvalue()


@dataclass(frozen=True)
class Record:
    features: dict[str, tf.train.Feature]
    sizes: dict[tuple[str, str], tuple[int, int]]  # (what, stored as): bytes before and after
    source_bytes: int


class ImageFiles:
    def __init__(self, source: Path, settings: Settings) -> None:
        self._settings = settings
        self._catalogue = found = find_images(source, classes=None if settings.labels else ())
        self.count = len(found)
        self.manifest = Manifest(kind="images", classes=found.classes)
        if found.labels is not None:
            self.manifest.label = "float32" if found.labels.dtype.kind == "f" else "int64"
        if settings.bgr:
            raise UsageError(f"--bgr is for HDF5 recordings, and {source} has image files")
        for pattern in settings.lossless:
            must_match("--lossless", pattern, map(found.name, range(self.count)))

    def describe(self, index: int) -> str:
        return str(self._catalogue.path(index))

    def record(self, index: int) -> Record:
        path, name = self._catalogue.path(index), self._catalogue.name(index)
        image = open_image(path)  # in full, so that a damaged file shows now and not in training
        original, how = path.read_bytes(), self._settings.format_of(name)
        if how == "JPEG" and not self._settings.shrinks(image) and _is_plain_jpeg(original):
            encoded, stored = original, "JPEG, unchanged"
        else:
            encoded, stored = self._settings.encode(image, name), how
        features = {ENCODED: of_bytes(encoded), FILENAME: of_bytes(self._catalogue.names[index])}
        if (labels := self._catalogue.labels) is not None:
            kind = "float_list" if self.manifest.label == "float32" else "int64_list"
            features[LABEL] = tf.train.Feature(**{kind: {"value": [labels[index].item()]}})
        return Record(features, {("images", stored): (len(original), len(encoded))}, len(original))


def of_bytes(value: bytes) -> tf.train.Feature:
    return tf.train.Feature(bytes_list={"value": [bytes(value)]})


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def must_match(option: str, pattern: str, names: Iterable[str]) -> None:
    example = "there are none"
    for name in names:
        if matches(name, [pattern]):
            return
        example = f"one is called {name}"
    raise UsageError(f"{option} {pattern!r} matches no images; {example}")


def _is_plain_jpeg(raw: bytes) -> bool:
    """One that TensorFlow decodes to the same pixels, so that it need not lose quality again."""
    with Image.open(io.BytesIO(raw)) as image:
        plain = image.format == "JPEG" and image.mode in ("RGB", "L")
        return plain and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
