"""The values of images that have more than 8 bits a channel. Needs no TensorFlow.

Pillow has no mode for 16-bit colour: it unpacks the upper byte of each value. Told that the file
has the other byte order, it unpacks the lower one, so decoding twice gives both.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import ImageFile, ImageOps, TiffImagePlugin

_LITTLE = sys.byteorder == "little"
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if _LITTLE else "L"}
_NATIVE = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}


def bits_of(image: ImageFile.ImageFile) -> int:
    """Of each channel of a file that has not been loaded yet. Fewer than 8 count as 8."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return int(max(8, *np.atleast_1d(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, 1))))
    if image.mode == "F":
        return 32
    # A PPM's last argument is its largest value.
    arguments = image.tile[0].args if image.tile else None
    if image.format == "PPM" and isinstance(arguments, tuple) and arguments[-1] > 255:
        return 16
    return 16 if image.format in ("PNG", "PPM") and ";16" in str(arguments) else 8


def correct_layout(image: ImageFile.ImageFile) -> None:
    """For the deep TIFFs whose bytes Pillow would take in the wrong order, or as 8-bit planes."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile) or (bits := bits_of(image)) == 8:
        return
    if image.use_load_libtiff:  # which gives this machine's byte order
        _unpack_as(image, lambda raw: _NATIVE.get(raw, raw))
    elif bits == 16 and _has_planes(image):
        order = "L" if image.tag_v2.prefix == TiffImagePlugin.II else "B"
        _unpack_as(image, lambda band: f"{band};16{order}")


def stored_values(open_file: Callable[[], ImageFile.ImageFile]) -> np.ndarray:
    """Of a deep image, the right way up, as (height, width, 1 or 3)."""
    with open_file() as image:
        if image.mode[0] in "IF":
            return np.atleast_3d(_grey(image))
        layout = _raw_mode(image.tile[0].args)[:-1]
        packed_planes = _has_planes(image) and image.tile[0].codec_name == "libtiff"
        if image.format == "PPM" or layout in ("CMYK;16", "RGBa;16") or packed_planes:
            raise ValueError(
                "its 16 bits cannot be kept, since it is a colour PPM, or a TIFF with CMYK, "
                "premultiplied alpha or compressed planes; save it as PNG"
            )
        if layout == "LA;16":
            _unpack_as(image, lambda _: "RGBA")
            values = np.asarray(ImageOps.exif_transpose(image)).view(">u2")
        else:
            upper = np.asarray(ImageOps.exif_transpose(image), np.uint16)
            with open_file() as again:
                _unpack_as(again, lambda raw: raw[:-1] + _OTHER_ORDER[raw[-1]])
                values = upper << 8 | np.asarray(ImageOps.exif_transpose(again))
    if values.shape[-1] == 3:
        return values
    cover = values[..., -1:] / 0xFFFF
    on_white: np.ndarray = np.rint(values[..., :-1] * cover + 0xFFFF * (1 - cover))
    return on_white.astype(np.uint16)


def _grey(image: ImageFile.ImageFile) -> np.ndarray:
    unsigned = _raw_mode(image.tile[0].args) == "I;32N"  # Pillow holds them as signed
    values = np.asarray(ImageOps.exif_transpose(image))
    return values.view(np.uint32) if unsigned else values


def _has_planes(image: ImageFile.ImageFile) -> bool:
    tags = getattr(image, "tag_v2", {})
    return tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2 and len(image.getbands()) > 1


def _raw_mode(arguments: Any) -> str:
    return str(arguments if isinstance(arguments, str) else arguments[0])


def _unpack_as(image: ImageFile.ImageFile, change: Callable[[str], str]) -> None:
    def changed(arguments: Any) -> Any:
        raw = change(_raw_mode(arguments))
        return raw if isinstance(arguments, str) else (raw, *arguments[1:])

    image.tile = [tile._replace(args=changed(tile.args)) for tile in image.tile]
