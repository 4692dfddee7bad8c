"""decode_image, with Pillow and tf.image as the references."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

from ringleader.trainer import Data, DataError, UsageError, central_crop, decode_image, random_crop
from ringleader.trainer.data.feed import Feed
from ringleader.trainer.data.images import pillow
from tests.fixtures.feeding import one_by_one, scored, trained_on
from tests.rigs.image_sets import class_folders, cutting

PHOTO = Image.fromarray(cutting(0, 1, 75, 102))


def saved(image=PHOTO, kind="JPEG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def turned(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    return exif


def moved(encoded, start, stop, to):
    """With some of its bytes further back."""
    return encoded[:start] + encoded[stop:to] + encoded[start:stop] + encoded[to:]


def with_metadata_last(kind, **options):
    encoded = saved(kind=kind, **options)
    if kind == "PNG":
        return moved(encoded, 33, encoded.index(b"IDAT") - 4, -12)
    return moved(encoded, *map(encoded.index, (b"\xff\xe1", b"\xff\xdb", b"\xff\xda")))


def viewed(encoded):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(encoded))).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def traced(function, *more):
    signature = [tf.TensorSpec([], tf.string), *more]
    return tf.function(function, input_signature=signature, autograph=False)


BARE = {
    "4:2:0": saved(),
    "4:2:2": saved(subsampling=1),
    "4:4:4": saved(subsampling=0, quality=100),
    "quality 1": saved(quality=1),
    "progressive": saved(progressive=True),
    "restarts": saved(restart_marker_rows=1),
    "grey": saved(PHOTO.convert("L")),
    "PNG": saved(kind="PNG"),
    "grey PNG": saved(PHOTO.convert("L"), "PNG"),
}
UPRIGHT = {"EXIF": saved(exif=turned(1)), "long comment": saved(comment=b"x" * 3000)}
OTHERS = {
    **{f"orientation {n}": saved(exif=turned(n)) for n in (2, 3, 6)},
    "late orientation": saved(comment=b"x" * 3000)[:3024] + saved(exif=turned(8))[2:],
    **{f"{kind}, EXIF last": with_metadata_last(kind, exif=turned(6)) for kind in ("JPEG", "PNG")},
    "XMP": saved(xmp=b'<x tiff:Orientation="6"/>'),
    "CMYK": saved(PHOTO.convert("CMYK")),
    "trailer": saved() + b"a phone's video",
    "turned PNG": saved(kind="PNG", exif=turned(6)),
    "palette": saved(PHOTO.convert("P"), "PNG", transparency=0),
    "keyed": saved(kind="PNG", transparency=PHOTO.getpixel((50, 40))),
    "alpha": saved(Image.merge("RGBA", (*PHOTO.split(), PHOTO.convert("L"))), "PNG"),
    **{kind: saved(kind=kind) for kind in ("WEBP", "BMP", "GIF", "TIFF", "PPM")},
}
FILES = BARE | UPRIGHT | OTHERS


def test_any_part_of_any_file_has_pillows_pixels():
    whole, grey = traced(decode_image), traced(lambda x: decode_image(x, channels=1))
    part = traced(lambda x, box: decode_image(x, crop=lambda *_: box), tf.TensorSpec([4], tf.int32))
    rng = np.random.default_rng(0)
    for name, encoded in FILES.items():
        expected = np.asarray(viewed(encoded))
        np.testing.assert_array_equal(whole(encoded), expected, name)
        np.testing.assert_array_equal(grey(encoded)[..., 0], viewed(encoded).convert("L"), name)
        boxes = [(16, 16, 16, 16), (0, 0, 1, 1), (*np.subtract(expected.shape[:2], 1), 1, 1)]
        for _ in range(20):
            start = rng.integers(expected.shape[:2])
            boxes.append((*start, *(1 + rng.integers(expected.shape[:2] - start))))
        for top, left, height, width in boxes:
            found = part(encoded, np.int32([top, left, height, width]))
            cut = expected[top : top + height, left : left + width]
            np.testing.assert_array_equal(found, cut, name)


def test_usual_files_need_no_python_and_upright_jpegs_no_pillow(monkeypatch):
    opened, decoded, open_image, to_rgb = [], [], Image.open, pillow.to_rgb
    monkeypatch.setattr(Image, "open", lambda *a, **k: opened.append(1) or open_image(*a, **k))
    monkeypatch.setattr(pillow, "to_rgb", lambda *a: decoded.append(1) or to_rgb(*a))
    decode = traced(decode_image)
    for files, expected in ((BARE, (0, 0)), (UPRIGHT, (2, 0)), ({"": FILES["BMP"]}, (3, 1))):
        for encoded in files.values():
            decode(encoded)
        assert (len(opened), len(decoded)) == expected


@pytest.mark.parametrize("antialias", [True, False])
def test_scaling_is_tensorflows_to_the_bit(antialias):
    pixels = np.asarray(viewed(BARE["4:2:0"]))
    for size in ((40, 57), (75, 101), (130, 60), (76, 13)):
        options = {"crop": lambda h, w: (0, 0, h, w), "mirror": True, "antialias": antialias}
        expected = tf.round(tf.image.resize(pixels[:, ::-1], size, antialias=antialias))
        np.testing.assert_array_equal(decode_image(BARE["4:2:0"], size, **options), expected)


@pytest.mark.parametrize("reduction", [2, 4, 8])
def test_without_antialiasing_a_large_jpeg_is_decoded_smaller(reduction):
    encoded = saved(PHOTO.resize((104, 72)))
    (reference := Image.open(io.BytesIO(encoded))).draft("RGB", (104 // reduction, 72 // reduction))
    side, left = 64 // reduction, 24 // reduction
    found = decode_image(encoded, side, crop=lambda *_: (0, 24, 64, 64), antialias=False)
    np.testing.assert_array_equal(found, np.asarray(reference)[:side, left : left + side])


def test_crops_follow_the_imagenet_recipe():
    assert central_crop(0.875)(256, 320).numpy().tolist() == [16, 48, 224, 224]
    boxes = np.array([random_crop([seed, 0])(256, 320) for seed in range(60)])
    areas, ratios = boxes[:, 2] * boxes[:, 3] / (256 * 320), boxes[:, 3] / boxes[:, 2]
    assert 0.08 <= areas.min() < 0.2 and areas.max() > 0.7
    assert 0.74 < ratios.min() < 0.85 and 1.2 < ratios.max() < 1.35


def test_a_crop_of_ones_own_may_branch_on_the_shape():
    def half(height, width):
        if height > width:
            return 0, 0, height // 2, width
        return 0, 0, height, width // 2

    decode = traced(lambda encoded: decode_image(encoded, crop=half))
    assert decode(saved()).shape == (76, 50, 3)
    assert decode(FILES["orientation 6"]).shape == (50, 76, 3)


def test_mistakes_are_named():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\[0 0 99 9\].*not within an image"):
        decode_image(saved(), crop=lambda *_: (0, 0, 99, 9))
    with pytest.raises(UsageError, match="pass decode=False"):
        decode_image(np.asarray(PHOTO))
    with pytest.raises(UsageError, match="pass size, channels and dtype to decode_image"):
        Data.from_images("nowhere", size=8, decode=False)


@pytest.fixture
def folder(tmp_path):
    return class_folders(tmp_path, {"a": 0, "b": 1}, each=6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (saved()[:-200], "truncated"),  # which the crop does not reach
        (saved().replace(b"\xff\xc4\x00\x1f\x00", b"\xff\xc4\x00\x1f\x77"), "damaged"),
        (BARE["PNG"][:-300] + bytes(100) + BARE["PNG"][-200:], "damaged"),
        (b"", "is not an image"),
        (b"<!DOCTYPE html>", "a web page"),
    ],
    ids=range(5),
)
def test_a_damaged_file_is_named_and_can_be_passed_over(folder, content, message):
    (folder / "a/a_2.JPEG").write_bytes(content)
    data = Data.from_images(folder, decode=False)
    data = data.map(lambda x, _: decode_image(x["image"], 4, crop=lambda *_: (0, 0, 8, 8)))
    with pytest.raises(DataError, match=message) as caught:
        scored(data)
    assert "a_2.JPEG" in str(caught.value)
    faults = []
    list(Feed(data, "test", 0, False, allowance=1).batches([np.arange(4)], 4, faults.extend))
    assert [(fault.row, fault.example.name) for fault in faults] == [(2, f"{folder}/a/a_2.JPEG")]


def test_files_travel_in_whole_batches(folder, monkeypatch):
    elements, from_generator = [], tf.data.Dataset.from_generator

    def counting(generator, **options):
        return from_generator(lambda: (elements.append(1) or x for x in generator()), **options)

    monkeypatch.setattr(tf.data.Dataset, "from_generator", counting)
    assert len(trained_on(Data.from_images(folder).map(lambda x, _: x["label"]), 3, 8)) == 24
    assert len(elements) == 3


def test_decoding_moves_no_seed(folder):
    def drawn(data):
        data = data.map(lambda _, seed: seed).paired().expand(2).map(lambda x, seed: (*x, seed))
        return trained_on(data, 2, 6)

    np.testing.assert_equal(drawn(Data.from_images(folder)), drawn(Data.from_arrays(np.arange(12))))


def test_size_gives_pillows_scaling_on_threads_and_in_workers(folder):
    files = sorted(folder.glob("*/*"))
    expected = [ImageOps.fit(Image.open(x), (30, 20), Image.Resampling.BILINEAR) for x in files]
    for workers in (0, 1):
        found = scored(Data.from_images(folder, size=(20, 30), workers=workers))
        np.testing.assert_array_equal(found["image"], expected)
    encoded = [item["image"] for item in one_by_one(Data.from_images(folder, decode=False))]
    assert encoded == [file.read_bytes() for file in files]
