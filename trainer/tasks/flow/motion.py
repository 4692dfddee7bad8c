"""Synthetic motion of real photographs, so that the true flow is known."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from ringleader.trainer import Data, UsageError

REACH = 3.0  # pixels, along each axis
_SHIFT = 0.75  # the share of REACH that is a shift; the rest rotates, zooms and shears


def moving(photographs: Sequence[np.ndarray], count: int, crop: tuple[int, int]) -> Data:
    """Random crops, each under an affine motion of its own."""
    size, margin = np.array(crop[::-1]), REACH + 1  # every pair here is (x, y)
    images = [Image.fromarray(pixels) for pixels in photographs]
    images = [image for image in images if (image.size >= size + 2 * margin).all()]
    if not images:
        raise UsageError(f"no photograph is large enough for params.crop {list(crop)}; lower it")
    # Pillow has a pixel's centre at half a pixel.
    centres = np.stack(np.meshgrid(np.arange(size[0]), np.arange(size[1])), axis=-1) + 0.5

    def view(image: Image.Image, matrix: np.ndarray, origin: np.ndarray) -> np.ndarray:
        affine = np.column_stack([matrix, origin]).ravel().tolist()
        how = Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR
        return np.asarray(image.transform(crop[::-1], *how))

    def read(index: int, rng: np.random.Generator) -> dict[str, Any]:
        image = images[index % len(images)]
        origin = rng.uniform(margin, image.size - size - margin)
        slope = rng.uniform(-1, 1, (2, 2)) * REACH * (1 - _SHIFT) / size
        shift = rng.uniform(-1, 1, 2) * REACH * _SHIFT - slope @ size / 2
        return {
            "first": view(image, np.eye(2) + slope, origin + shift),
            "second": view(image, np.eye(2), origin),
            "flow": centres @ slope.T + shift,
        }

    return Data.from_index(count, read)
