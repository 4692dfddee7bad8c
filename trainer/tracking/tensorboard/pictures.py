"""A task's pictures as one PNG grid."""

import io
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from ringleader.configs.errors import ApiError

_GAP = 2
_COLUMNS = 4
_MIN_SIDE = 96  # smaller pictures are enlarged by a whole factor, so that pixels stay sharp


def grid(name: str, images: Sequence[np.ndarray]) -> Image.Image:
    tiles = [_tile(name, image) for image in images]
    width, height = (max(tile.size[axis] for tile in tiles) + _GAP for axis in (0, 1))
    columns = min(len(tiles), _COLUMNS)
    size = (columns * width + _GAP, math.ceil(len(tiles) / columns) * height + _GAP)
    sheet = Image.new("RGB", size, "white")
    for number, tile in enumerate(tiles):
        row, column = divmod(number, columns)
        sheet.paste(tile, (_GAP + column * width, _GAP + row * height))
    return sheet


def as_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def _tile(name: str, image: np.ndarray) -> Image.Image:
    if image.ndim == 3 and image.shape[2] == 1:
        image = image[..., 0]
    if not image.size or not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] == 3)):
        raise ApiError(
            f"pictures(): {name} must have shape (examples, height, width, 1 or 3), but each "
            f"example has shape {image.shape}"
        )
    if image.dtype != np.uint8:
        image = np.round(np.nan_to_num(image.astype(np.float32)).clip(0, 1) * 255).astype(np.uint8)
    factor = max(1, _MIN_SIDE // min(image.shape[:2]))
    return Image.fromarray(image.repeat(factor, 0).repeat(factor, 1)).convert("RGB")
