"""Images as records: how `pack` encodes them, and its records for image files."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from PIL import Image

from ringleader.configs.errors import UsageError
from ringleader.trainer.data.files.catalogue import find_images
from ringleader.trainer.data.images import pillow
from ringleader.trainer.data.sources.packed import ENCODED, FILENAME, LABEL, PackManifest

Features = dict[str, bytes | list[int] | list[float]]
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

    def shrinks(self, size: tuple[int, int]) -> bool:
        return self.short_side is not None and min(size) > self.short_side

    def encode(self, image: Image.Image, name: str) -> bytes:
        if self.short_side and self.shrinks(image.size):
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
            self.manifest.label_shape = found.labels.shape[1:]
        if settings.bgr:
            raise UsageError(f"--bgr is for HDF5 recordings, and {source} has image files")
        settings.check_patterns([found.name(index) for index in range(self.count)])

    def path(self, index: int) -> Path:
        return self._catalogue.path(index)

    def record(self, index: int) -> tuple[Features, Sizes]:
        path, name = self.path(index), self._catalogue.name(index)
        original = pillow.read_file(path)
        encoded, stored = self._encoded(original, name, f"the image {path}")
        features: Features = {ENCODED: encoded, FILENAME: os.fsencode(name)}
        if (labels := self._catalogue.labels) is not None:
            features[LABEL] = labels[index].ravel().tolist()
        return features, {("images", stored): (len(original), len(encoded))}

    def _encoded(self, original: bytes, name: str, title: str) -> tuple[bytes, str]:
        """And how it is stored. All are decoded, so that damage shows now and not in training."""
        settings, bits = self._settings, pillow.stored_bits(original, title)
        how: str = settings.format_of(name)
        if bits > 8 and how == "PNG":
            height, width, _ = pillow.to_pixels(original, "float32", title).shape
            if not settings.shrinks((width, height)):
                return original, f"{bits}-bit, unchanged"
        image = pillow.to_rgb(original, title)
        if how == "JPEG" and not settings.shrinks(image.size) and pillow.is_plain_jpeg(original):
            return original, "JPEG, unchanged"
        if bits > 8:
            remedy = "--lossless '*'" if how == "JPEG" else "no --short-side"
            how = f"{how}, {bits}-bit cut to 8 (to keep them: {remedy})"
        return settings.encode(image, name), how


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)
