"""Image files, decoded by Pillow to 8 bits whatever they were saved as."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ringleader.configs.errors import ApiError, DataError
from ringleader.trainer.data.files.catalogue import Catalogue
from ringleader.trainer.data.sources.reader import Reader, whole_number
from ringleader.trainer.data.sources.source import Field, Nest, stamp

Size = int | Sequence[int] | None

# Whatever a file is called, no other decoder sees it: some of Pillow's run outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
MAX_IMAGE_BYTES = 2 << 30


class Images(Reader):
    opaque = False
    errors_name_item = True

    def __init__(self, catalogue: Catalogue, size: Size, channels: int, workers: int) -> None:
        if channels not in (1, 3):
            raise ApiError(f"channels must be 1 or 3, not {channels!r}")
        self.classes = catalogue.classes
        self._catalogue = catalogue
        self._size = height_and_width(size)
        self._channels = channels
        super().__init__(len(catalogue), self._decode, self._size is None, workers)

    def layout(self, items: Nest) -> Nest:
        shape = (*(self._size or (None, None)), self._channels)
        return super().layout(items) | {"image": Field(np.dtype(np.uint8), shape)}

    def describe(self, index: int) -> str:
        return str(self._catalogue.path(index))

    def fingerprint(self) -> Iterator[bytes]:
        yield from (stamp(self._catalogue.path(index)) for index in range(self.count))
        if self._catalogue.labels is not None:
            yield self._catalogue.labels.tobytes()

    def _decode(self, index: int, rng: np.random.Generator) -> Nest:
        image = open_image(self._catalogue.path(index))
        if self._size:
            image = ImageOps.fit(image, self._size[::-1], Image.Resampling.BILINEAR)
        pixels = np.asarray(image if self._channels == 3 else image.convert("L"))
        item = {"image": np.atleast_3d(pixels)}
        labels = self._catalogue.labels
        return item if labels is None else item | {"label": labels[index]}


def height_and_width(size: Size) -> tuple[int, int] | None:
    if size is None:
        return None
    sides = [whole_number(side, "size", 1) for side in np.atleast_1d(size).tolist()]
    if len(sides) not in (1, 2):
        raise ApiError(f"size is one number or (height, width), not {size!r}")
    return sides[0], sides[-1]


def open_image(path: Path) -> Image.Image:
    """As a viewer shows it: RGB, the right way up, and white where it is transparent."""
    try:
        if path.stat().st_size > MAX_IMAGE_BYTES:
            raise ValueError(f"it is larger than {MAX_IMAGE_BYTES >> 30} GiB")
        # Read first, since some of Pillow's decoders take an I/O error for a damaged file.
        with Image.open(io.BytesIO(path.read_bytes()), formats=_FORMATS) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode == "F":
                raise ValueError("its pixels are floats, of unknown range; use Data.from_index")
            if image.mode.startswith("I"):  # Pillow's own conversion clips at 255
                image = Image.fromarray((np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8))
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            return image if image.mode == "RGB" else image.convert("RGB")
    except UnidentifiedImageError:
        raise DataError(f"{path} is not an image") from None
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"cannot read the image {path}: {cause}") from None
