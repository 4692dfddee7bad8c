"""An image as a viewer shows it, whatever it was saved as. Needs no TensorFlow."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from ringleader.configs.errors import DataError
from ringleader.trainer.data.files.formats import refuse_other_format
from ringleader.trainer.data.images.depth import bits_of, correct_layout, stored_values

MAX_IMAGE_BYTES = 2 << 30
END_OF_JPEG = b"\xff\xd9"

# Whatever a file is called, no other decoder sees it: some of Pillow's run outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_TIFF = rb"II[*+]\0|MM\0[*+]|MM\*\0|II\0\*"
_START = re.compile(rb"\xff\xd8|\x89PNG|BM|GIF8|RIFF|P[0-9fy]|" + _TIFF)
_KEEP_DEPTH = 'pass dtype="{}", or set params.white for classify and --lossless for pack'

_warned: set[str] = set()


def read_file(path: str | Path) -> bytes:
    """Read first, since some of Pillow's decoders take an I/O error for a damaged file."""
    try:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > MAX_IMAGE_BYTES:
                raise OSError(f"it is larger than {MAX_IMAGE_BYTES >> 30} GiB")
            encoded = file.readall()
    except OSError as error:
        raise DataError(f"cannot read the image {path}: {error.strerror or error}") from None
    if not _START.match(encoded):
        refuse_other_format(path, "an image", "image")
        raise DataError(f"{path} is not an image")
    return encoded


def to_rgb(encoded: bytes, name: str = "the image") -> Image.Image:
    """8 bits a channel, the right way up, and white where it is transparent."""
    with _failures_named(name, encoded), _open(encoded) as stored:
        if stored.mode == "F":
            raise ValueError(
                f"its pixels are floats, of unknown range; {_KEEP_DEPTH.format('float32')}"
            )
        bits, image = bits_of(stored), ImageOps.exif_transpose(stored)
        if bits > 8:
            _warn_of_depth(image, bits, name)
        if image.mode.startswith("I"):  # Pillow's own conversion clips at 255
            image = Image.fromarray((np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image if image.mode == "RGB" else image.convert("RGB")


def to_pixels(encoded: bytes, dtype: str, name: str = "the image") -> np.ndarray:
    """(height, width, 3). As uint16, an 8-bit image is scaled so that white stays white."""
    if dtype == "uint8" or stored_bits(encoded, name) == 8:
        pixels = np.asarray(to_rgb(encoded, name), dtype)
        return pixels * np.uint16(257) if dtype == "uint16" else pixels
    with _failures_named(name, encoded):
        values = stored_values(partial(_open, encoded))
        fits = values.dtype.kind != "f" and values.min() >= 0 and values.max() <= 0xFFFF
        if dtype == "uint16" and not fits:
            raise ValueError(
                f"uint16 cannot hold its {values.dtype.name} values, from {values.min()} to "
                f'{values.max()}; pass dtype="float32"'
            )
    return np.repeat(values.astype(dtype), 3 // values.shape[-1], axis=-1)


def stored_bits(encoded: bytes, name: str) -> int:
    with _failures_named(name, encoded), _open(encoded) as image:
        return bits_of(image)


def is_plain_jpeg(encoded: bytes) -> bool:
    """One that TensorFlow decodes to the same pixels."""
    if not encoded.startswith(b"\xff\xd8"):
        return False
    with _failures_named("the image", encoded), _open(encoded) as image:
        lossy = image.format == "JPEG" and bool(getattr(image, "quantization", None))
        upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        return lossy and upright and image.mode in ("RGB", "L")


def _open(encoded: bytes) -> ImageFile.ImageFile:
    image = Image.open(io.BytesIO(encoded), formats=_FORMATS)
    correct_layout(image)
    if image.format == "TIFF" and getattr(image, "is_animated", False):
        advice = "read stacks with their own library in Data.from_index"
        _warn_once("pages", f"only the first page of a TIFF that has several is read; {advice}")
    return image


@contextmanager
def _failures_named(name: str, encoded: bytes = b"") -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        cause = "it is damaged, or not an image"
        if re.match(_TIFF, encoded):
            cause = (
                "it is damaged, or a kind of TIFF that Pillow does not read (floats in colour, 64 "
                "bits, many channels); read those with tifffile in Data.from_index"
            )
        raise DataError(f"cannot read {name}: {cause}") from None
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise DataError(
            f"cannot read {name}: {getattr(error, 'strerror', None) or error}"
        ) from None


def _warn_of_depth(image: Image.Image, bits: int, name: str) -> None:
    if "depth" in _warned:
        return
    values = np.asarray(image)
    span = f", with values from {values.min()} to {values.max()}," if values.ndim == 2 else ""
    advice = _KEEP_DEPTH.format("float32" if image.mode == "I" else "uint16")
    which = "an image" if name == "the image" else name
    _warn_once("depth", f"{which} is {bits}-bit{span} and is cut to 8 bits; to keep them, {advice}")


def _warn_once(topic: str, text: str) -> None:
    """On the standard output, which is what the console shows of a rank."""
    if topic not in _warned:
        _warned.add(topic)
        print(f"warning: {text}\n", end="", flush=True)
