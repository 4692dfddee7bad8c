"""Images as records: how `pack` encodes them, and its records for image files."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from PIL import ExifTags, Image

from ringleader.configs.errors import UsageError
from ringleader.trainer.data.files.catalogue import find_images
from ringleader.trainer.data.sources.images import open_image
from ringleader.trainer.data.sources.packed import ENCODED, FILENAME, LABEL, PackManifest

Features = dict[str, bytes | int | float]
Sizes = dict[tuple[str, str], tuple[int, int]]  # (what, stored as): bytes before and after


@dataclass(frozen=True)
class Settings:
    short_side: int | None = None
    quality: int = 95
    lossless: Sequence[str] = ()
    bgr: Sequence[str] = ()
    labels: bool = True
    shard_bytes: int = 128 * 10**6

    def format_of(self, name: str) -> Literal["JPEG", "PNG"]:
        return "PNG" if _matches(name, self.lossless) else "JPEG"

    def is_bgr(self, name: str) -> bool:
        return _matches(name, self.bgr)

    def check_patterns(self, names: Sequence[str]) -> None:
        for option, patterns in (("--bgr", self.bgr), ("--lossless", self.lossless)):
            for pattern in patterns:
                if not any(_matches(name, [pattern]) for name in names):
                    example = f"one is called {names[-1]}" if names else "there are none"
                    raise UsageError(f"{option} {pattern!r} matches no images; {example}")

    def shrinks(self, image: Image.Image) -> bool:
        return self.short_side is not None and min(image.size) > self.short_side

    def encode(self, image: Image.Image, name: str) -> bytes:
        if self.short_side and self.shrinks(image):
            width, height = (round(side * self.short_side / min(image.size)) for side in image.size)
            image = image.resize((width, height), Image.Resampling.BICUBIC)
        image.info = {}  # a profile for grey or CMYK would not describe these pixels
        image.save(encoded := io.BytesIO(), self.format_of(name), quality=self.quality)
        return encoded.getvalue()


class ImageFiles:
    def __init__(self, source: Path, settings: Settings) -> None:
        self._settings = settings
        self._catalogue = found = find_images(source, classes=None if settings.labels else ())
        self.count = len(found)
        self.manifest = PackManifest(kind="images", classes=found.classes)
        if found.labels is not None:
            self.manifest.label = "float32" if found.labels.dtype.kind == "f" else "int64"
        if settings.bgr:
            raise UsageError(f"--bgr is for HDF5 recordings, and {source} has image files")
        settings.check_patterns([found.name(index) for index in range(self.count)])

    def path(self, index: int) -> Path:
        return self._catalogue.path(index)

    def record(self, index: int) -> tuple[Features, Sizes]:
        path, name = self.path(index), self._catalogue.name(index)
        image = open_image(path)  # in full, so that a damaged file shows now and not in training
        original, how = path.read_bytes(), self._settings.format_of(name)
        if how == "JPEG" and not self._settings.shrinks(image) and _is_plain_jpeg(original):
            encoded, stored = original, "JPEG, unchanged"
        else:
            encoded, stored = self._settings.encode(image, name), how
        features: Features = {ENCODED: encoded, FILENAME: os.fsencode(name)}
        if (labels := self._catalogue.labels) is not None:
            features[LABEL] = labels[index].item()
        return features, {("images", stored): (len(original), len(encoded))}


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def _is_plain_jpeg(raw: bytes) -> bool:
    """One that TensorFlow decodes to the same pixels, so that it need not lose quality again."""
    with Image.open(io.BytesIO(raw)) as image:
        plain = image.format == "JPEG" and image.mode in ("RGB", "L")
        return plain and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
