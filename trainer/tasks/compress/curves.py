"""Rate-distortion curves of standard codecs, and a model's distance from them.

A curve is an array with a row for each of METRICS and a column for each of RATES. It is NaN at
the rates that the codec does not reach.
"""

import hashlib
import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

from ringleader.trainer import UsageError, read_table
from ringleader.trainer.tasks.compress.similarity import ms_ssim
from ringleader.trainer.tasks.image_files import psnr

METRICS = ("ms_ssim", "psnr")
RATES = np.linspace(0.1, 1.4, 50)  # bits per pixel

_COLUMNS = dict.fromkeys(("quality", "bpp", "ssim", "ms_ssim", "psnr"), float)
_FILES = "*_out.csv"
_QUALITIES = (1, 3, 6, 10, 15, 25, 40, 60, 75, 85, 92, 97, 100)
_COVERAGE = 0.99
_START_OF_SCAN = 0xDA


class Codec:
    """One of Pillow's. It measures an image once, however often that is scored."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._known: dict[tuple[bytes, tuple[int, ...]], np.ndarray] = {}

    def curves(self, images: tf.Tensor) -> tf.Tensor:
        found = tf.stack([self._curve(image) for image in tf.unstack(images)])
        return tf.ensure_shape(found, [images.shape[0], len(METRICS), len(RATES)])

    def _curve(self, image: tf.Tensor) -> tf.Tensor:
        def compare(decoded: tf.Tensor) -> tf.Tensor:
            pair = [tf.cast(x, tf.float32)[None] for x in (image, decoded)]
            return tf.concat([ms_ssim(*pair), psnr(pair[0], pair[1], 255)], 0)

        # Scored in the graph: a tf.function called from Python there would wait for ever on a
        # rank that has one thread.
        def measure() -> tf.Tensor:
            rates, decoded = tf.numpy_function(self._encode, [image], [tf.float64, tf.uint8])
            decoded = tf.ensure_shape(decoded, [None, None, None, 3])
            scores = tf.map_fn(compare, decoded, fn_output_signature=tf.float32)
            return tf.numpy_function(self._keep, [image, rates, scores], tf.float32)

        def recall() -> tf.Tensor:
            return tf.numpy_function(lambda x: self._known[_key(x)], [image], tf.float32)

        known = tf.numpy_function(lambda x: _key(x) in self._known, [image], tf.bool)
        return tf.cond(known, recall, measure)

    def _encode(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = []
        for quality in _QUALITIES:
            points.append(encode(image, self._name, quality))
            if points[-1][0] > RATES[-1]:
                break
        rates, decoded = zip(*points, strict=True)
        return np.array(rates), np.stack(decoded)

    def _keep(self, image: np.ndarray, rates: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self._known.setdefault(_key(image), _resample(rates, list(scores.T)))


def encode(image: np.ndarray, codec: str, quality: int) -> tuple[float, np.ndarray]:
    """Bits per pixel, and the decoded image. JPEG keeps all its chroma, and its header is free."""
    file = io.BytesIO()
    options = {"subsampling": 0} if codec == "jpeg" else {}
    Image.fromarray(image).save(file, codec, quality=quality, **options)
    stored = file.getvalue()
    size = len(stored) - (_jpeg_header(stored) if codec == "jpeg" else 0)
    return 8 * size / (image.shape[0] * image.shape[1]), np.asarray(Image.open(file))


def read_curves(folder: Path) -> dict[str, np.ndarray]:
    """The mean curve of each codec: of this folder, or of each sub-folder, under its name."""
    places = [folder, *sorted(folder.glob("*/"))]
    curves = {
        re.sub(r"\W", "_", place.resolve().name.lower()): mean_curve([*map(_read_curve, files)])
        for place in places
        if (files := [path for path in sorted(place.glob(_FILES)) if path.name[0] != "."])
    }
    if not curves:
        raise UsageError(f"there are no curves in {folder}; each image needs an <image>_out.csv")
    return curves


def mean_curve(curves: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Only where nearly all images have a value, since the others would be the easy ones."""
    counts = np.isfinite(curves).sum(axis=0)
    means = np.nansum(curves, axis=0) / np.maximum(counts, 1)
    return np.where(counts > _COVERAGE * len(curves), means, np.nan).astype(np.float32)


def gains(rates: np.ndarray, scores: np.ndarray, curves: np.ndarray) -> dict[str, float]:
    """How far the images' mean score lies above their mean curve, at their mean rate."""
    return {
        f"{metric}_gain": float(score - np.interp(rates.mean(), RATES, row, np.nan, np.nan))
        for metric, score, row in zip(METRICS, scores.mean(0), mean_curve(curves), strict=True)
    }


def _read_curve(path: Path) -> np.ndarray:
    table = read_table(path, _COLUMNS, header=False)
    return _resample(table["bpp"], [table[metric] for metric in METRICS])


def _resample(rates: np.ndarray, scores: Sequence[np.ndarray]) -> np.ndarray:
    order = np.argsort(rates, kind="stable")
    rows = [np.interp(RATES, rates[order], row[order], np.nan, np.nan) for row in scores]
    return np.array(rows, np.float32)


def _key(image: np.ndarray) -> tuple[bytes, tuple[int, ...]]:
    return hashlib.sha256(image.tobytes()).digest(), image.shape


def _jpeg_header(stored: bytes) -> int:
    """Its length: segments, each a marker and a size, up to the one that opens the scan."""
    end, marker = 2, 0
    while marker != _START_OF_SCAN:
        marker = stored[end + 1]
        end += 2 + int.from_bytes(stored[end + 2 : end + 4], "big")
    return end
