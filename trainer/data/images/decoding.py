"""Decoding in a map, where it runs on all of a rank's cores.

TensorFlow decodes what it is sure to read as Pillow does, since it needs no GIL and can skip most
of what a crop leaves out. Pillow decodes the rest.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from ringleader.configs.errors import ApiError
from ringleader.trainer.compat.autograph import call_converted, unconverted
from ringleader.trainer.data.faults import DECODER
from ringleader.trainer.data.images import pillow
from ringleader.trainer.data.images.crops import Crop, proportional_crop
from ringleader.trainer.data.images.options import Size, checked_decoding
from ringleader.trainer.data.images.resizing import resized

# These patterns spare most files a call into Python, and see a file's first bytes as Latin-1.
_HEAD_BYTES = 768
# It has no EXIF or XMP (E1) and no thumbnail (D8) before its scan, and is 8-bit grey or colour.
_TABLES = r"(?:[^\xff]|\xff+[^\xff\xd8\xe1])*\xff+"
_BARE_JPEG = rf"(?s)\xff\xd8{_TABLES}[\xc0-\xc2]\x00[\x0b\x11]\x08{_TABLES}\xda.*"
_BARE_PNG = r"(?s)\x89PNG.{8}IHDR.{8}\x08[\x00\x02].{11}IDAT.*"
# These chunks may follow the pixels and turn them. \C is any byte.
_PNG_METADATA, _METADATA_BYTES = r"\C*(?:eXIf|tEXt|zTXt|iTXt)\C*", 1 << 16
_END_OF_PNG = b"IEND\xaeB`\x82"

_MARGIN = 4  # pixels; at a cut, colour would be interpolated as at the image's edge
_REDUCTIONS = (1, 2, 4, 8)  # at which libjpeg can decode
_LUMA = (19595, 38470, 7471)  # ITU-R 601 in 65536ths, as Pillow has it


@unconverted
def decode_image(
    encoded: tf.Tensor,
    size: Size = None,
    *,
    crop: Crop | None = None,
    mirror: bool | tf.Tensor = False,
    channels: int = 3,
    dtype: Any = "uint8",
    antialias: bool = True,
) -> tf.Tensor:
    """One image file's bytes as (height, width, channels), in any format of `Data.from_images`.

    The pixels are those of decoding the whole image and then cropping it. Pillow decodes all but
    ordinary JPEGs and PNGs, and holds the GIL for part of each image.

    - `size`: one number or (height, width) to resize to, bilinearly. Without `crop`, the largest
      central part of those proportions is kept.
    - `crop`: `random_crop(seed)`, `central_crop(fraction)`, or TensorFlow code from (height, width)
      to the (top, left, height, width) to keep.
    - `mirror`: a boolean or a tensor, for a horizontal flip.
    - `channels`: 3 for RGB, or 1 for greyscale.
    - `dtype`: "uint8" keeps the upper 8 of 16 bits, and first clips a signed or 32-bit TIFF to 0 to
      65,535. "uint16" multiplies 8-bit values by 257, and refuses those that do not fit. "float32"
      keeps the stored values, and alone reads float TIFFs. A PGM of over 8 bits is scaled to 16 by
      its own maximum.
    - `antialias`: False is faster, and decodes a JPEG at 1/2, 1/4 or 1/8 scale where `size` allows.
      Fine patterns may alias.
    """
    sides, kind = checked_decoding(size, channels, dtype)
    encoded = tf.convert_to_tensor(encoded)
    if encoded.dtype != tf.string or encoded.shape.rank:
        raise ApiError(
            f"decode_image takes the bytes of one image, not {encoded.dtype.name}{encoded.shape}; "
            "pass decode=False to Data.from_images or Data.from_pack"
        )
    crop = crop or (proportional_crop(sides) if sides else None)

    def cut_from(decode: Callable[[], tf.Tensor]) -> tf.Tensor:
        image = tf.ensure_shape(decode(), [None, None, 3])
        return _cut(image, *tf.unstack(_window(crop, tf.shape(image)))) if crop else image

    def by_pillow() -> tf.Tensor:
        return _in_python(partial(pillow.to_pixels, dtype=kind), encoded, tf.as_dtype(kind))

    def other() -> tf.Tensor:
        return tf.cond(_is_plain_png(encoded), partial(_png, encoded), by_pillow)

    if kind == "uint8":
        jpeg = partial(_jpeg, encoded, crop, None if antialias else sides)
        image = tf.cond(_is_plain_jpeg(encoded), jpeg, partial(cut_from, other))
    else:
        image = cut_from(by_pillow)
    image = tf.ensure_shape(image, [None, None, 3])
    if channels == 1:
        image = _grey(image)
    if mirror is not False:
        image = tf.cond(
            tf.convert_to_tensor(mirror), partial(tf.reverse, image, [1]), lambda: image
        )
    return resized(image, sides, antialias) if sides else image


def _is_plain_jpeg(encoded: tf.Tensor) -> tf.Tensor:
    """One that is cut short goes to Pillow, or only the crops that reach its end would fail."""
    whole = _ends_with(encoded, pillow.END_OF_JPEG)
    ask = partial(_in_python, pillow.is_plain_jpeg, encoded, tf.bool)
    sure = ~whole | _matches(encoded, _BARE_JPEG)
    return tf.cond(sure, lambda: whole, lambda: tf.reshape(ask(), []))


def _is_plain_png(encoded: tf.Tensor) -> tf.Tensor:
    bare = _matches(encoded, _BARE_PNG) & _ends_with(encoded, _END_OF_PNG)
    return bare & ~tf.strings.regex_full_match(_tail(encoded, _METADATA_BYTES), _PNG_METADATA)


def _jpeg(encoded: tf.Tensor, crop: Crop | None, least: tuple[int, int] | None) -> tf.Tensor:
    """With `least`, it is decoded at the smallest scale that leaves the part so many pixels."""
    options = {"channels": 3, "dct_method": "INTEGER_ACCURATE", "name": DECODER}  # as Pillow's
    if crop is None:
        return tf.io.decode_jpeg(encoded, **options)
    shape = tf.io.extract_jpeg_shape(encoded, name=DECODER)
    window = _window(crop, shape)

    def decode(reduction: int) -> tf.Tensor:
        top, left, height, width = tf.unstack(window // reduction if reduction > 1 else window)
        start = tf.maximum(left - _MARGIN, 0)
        end = tf.minimum(left + width + _MARGIN, shape[1] // reduction)
        wider = [top, start, height, end - start]
        image = tf.io.decode_and_crop_jpeg(encoded, wider, ratio=reduction, **options)
        return _cut(image, 0, left - start, height, width)

    if least is None:
        return decode(1)
    spare = tf.reduce_min(window[2:] // least)
    choice = tf.reduce_sum(tf.cast(spare >= _REDUCTIONS[1:], tf.int32))
    return tf.switch_case(choice, [partial(decode, reduction) for reduction in _REDUCTIONS])


def _png(encoded: tf.Tensor) -> tf.Tensor:
    return tf.io.decode_png(encoded, 3, name=DECODER)


def _window(crop: Crop, shape: tf.Tensor) -> tf.Tensor:
    """A part outside the image is the task's mistake, which a decoder would blame on the file."""
    window = tf.convert_to_tensor(call_converted(crop, shape[0], shape[1]))
    if not (window.dtype.is_integer and window.shape.is_compatible_with([4])):
        raise ApiError("a crop returns four integers: top, left, height and width")
    window = tf.ensure_shape(tf.cast(window, tf.int32), [4])
    start, sides = tf.split(window, 2)
    inside = tf.reduce_all((start >= 0) & (sides > 0) & (start + sides <= shape[:2]))
    words = ["the crop (top, left, height, width)", window, "is not within an image of", shape]
    with tf.control_dependencies([tf.raw_ops.Assert(condition=inside, data=words, summarize=4)]):
        return tf.identity(window)


def _cut(image: tf.Tensor, top: Any, left: Any, height: Any, width: Any) -> tf.Tensor:
    """Only the slice of a matrix is copied row by row, and not value by value."""
    rows = tf.reshape(image, [tf.shape(image)[0], -1])
    return tf.reshape(tf.slice(rows, [top, 3 * left], [height, 3 * width]), [height, width, 3])


def _grey(image: tf.Tensor) -> tf.Tensor:
    """In float64 the sum is exact, so a grey image keeps its values."""
    colours = tf.unstack(tf.cast(image, tf.float64), axis=-1)
    luma = tf.add_n([x * (weight / 65536) for x, weight in zip(colours, _LUMA, strict=True)])
    return tf.cast(luma if image.dtype.is_floating else luma + 0.5, image.dtype)[..., None]


def _in_python(function: Callable[[bytes], Any], encoded: tf.Tensor, result: tf.DType) -> tf.Tensor:
    # With train.deterministic, tf.data would run a stateful map on one thread.
    return tf.numpy_function(function, [encoded], result, stateful=False)


def _matches(encoded: tf.Tensor, pattern: str) -> tf.Tensor:
    head = tf.strings.substr(encoded, 0, _HEAD_BYTES)
    text = tf.strings.unicode_transcode(head, "ISO-8859-1", "UTF-8")
    return tf.strings.regex_full_match(text, pattern)


def _ends_with(encoded: tf.Tensor, end: bytes) -> tf.Tensor:
    return tf.equal(_tail(encoded, len(end)), end)


def _tail(encoded: tf.Tensor, count: int) -> tf.Tensor:
    return tf.strings.substr(encoded, tf.maximum(tf.strings.length(encoded) - count, 0), count)
