"""Images of more than 8 bits, written by tifffile and TensorFlow."""

import io

import numpy as np
import pytest
import tensorflow as tf
import tifffile

from ringleader.trainer import Data, DataError
from ringleader.trainer.data.images import pillow
from ringleader.trainer.data.packing.images import Settings
from ringleader.trainer.data.packing.shards import pack
from tests.fixtures.feeding import scored

VALUES = np.random.default_rng(0).integers(4096, size=(9, 7, 4), dtype=np.uint16)
GREY, COLOUR = VALUES[..., :1], VALUES[..., :3]


@pytest.fixture(autouse=True)
def _not_yet_warned(monkeypatch):
    monkeypatch.setattr(pillow, "_warned", set())


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values.squeeze(), **options)
    return file.getvalue()


def png(values):
    return tf.io.encode_png(values).numpy()


def in_colour(values):
    return np.broadcast_to(values, (*values.shape[:2], 3))


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("order", "<>")
def test_a_tiff_keeps_its_values(order, compression):
    signed = GREY.astype("i2") - 1000
    kinds = [GREY, COLOUR, signed, signed.astype("i4") * 999, signed.astype("f4") / 7]
    for values in kinds + [GREY.astype("u4") << 20] * (order == "<"):
        encoded = tiff(values, byteorder=order, compression=compression, rowsperstrip=4)
        np.testing.assert_array_equal(pillow.to_pixels(encoded, "float32"), in_colour(values))
    options = {"photometric": "rgb", "planarconfig": "separate", "compression": compression}
    planes = tiff(COLOUR.transpose(2, 0, 1), byteorder=order, **options)
    np.testing.assert_array_equal(pillow.to_pixels(planes, "uint8"), COLOUR >> 8)
    if compression:
        with pytest.raises(DataError, match="16 bits cannot be kept"):
            pillow.to_pixels(planes, "uint16")
    else:
        np.testing.assert_array_equal(pillow.to_pixels(planes, "uint16"), COLOUR)


@pytest.mark.parametrize("values", [GREY, COLOUR], ids=["grey", "colour"])
def test_deep_images_are_turned_and_put_on_white(values):
    np.testing.assert_array_equal(pillow.to_pixels(png(values), "uint16"), in_colour(values))
    turned = tiff(values, extratags=[(274, "H", 1, 6)])
    np.testing.assert_array_equal(
        pillow.to_pixels(turned, "uint16"), np.rot90(in_colour(values), -1)
    )
    opaque = VALUES[..., 3:] > 2000
    clear = png(np.dstack([values, opaque * np.uint16(0xFFFF)]))
    expected = in_colour(np.where(opaque, values, 0xFFFF))
    np.testing.assert_array_equal(pillow.to_pixels(clear, "uint16"), expected)


@pytest.mark.parametrize(
    "encoded",
    [png(GREY), png(COLOUR), tiff(GREY), tiff(COLOUR), b"P5 1 1 65535 ab", b"P5 1 1 4095 \1\2"],
    ids=range(6),
)
def test_cutting_to_8_bits_warns_once(encoded, capsys):
    for _ in range(2):
        pillow.to_pixels(encoded, "uint8")
    assert capsys.readouterr().out.count("warning: an image is 16-bit") == 1


def test_8_bits_give_no_warning_and_keep_their_white(capsys):
    for encoded in (png(np.uint8([[[255], [3]]])), b"P5 2 1 255 \xff\3", b"P2 2 1 255 255 3 "):
        assert pillow.to_pixels(encoded, "uint16")[0, :, 0].tolist() == [65535, 3 * 257]
    assert pillow.to_pixels(b"P4 1 1 \0", "uint8").tolist() == [[[255] * 3]]
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("encoded", "dtype", "message"),
    [
        (tiff(GREY.astype("f4")), "uint8", 'floats, of unknown range; pass dtype="float32"'),
        (tiff(GREY.astype("f4")), "uint16", "cannot hold its float32 values"),
        (tiff(-GREY.astype("i2")), "uint16", "cannot hold .* from -40"),
        (tiff(COLOUR.astype("f4"), photometric="rgb"), "float32", "a kind of TIFF"),
        (b"P6 1 1 65535 aabbcc", "uint16", "16 bits cannot be kept"),
    ],
    ids=range(5),
)
def test_what_a_type_cannot_hold_is_refused(encoded, dtype, message):
    with pytest.raises(DataError, match=message):
        pillow.to_pixels(encoded, dtype)


def test_a_stack_is_not_cut_to_one_page_in_silence(capsys):
    pillow.to_pixels(tiff(np.stack([GREY, GREY])), "uint16")
    assert "only the first page" in capsys.readouterr().out


def test_a_folder_and_a_lossless_pack_keep_the_depth_and_another_pack_says_so(tmp_path):
    for name in ("images", "kept", "cut"):
        (tmp_path / name).mkdir()
    (tmp_path / "images/a.tif").write_bytes(tiff(GREY))
    (tmp_path / "images/b.png").write_bytes(png(COLOUR))
    expected = np.stack([in_colour(GREY), COLOUR])
    found = scored(Data.from_images(tmp_path / "images", dtype="uint16"))["image"]
    np.testing.assert_array_equal(found, expected, strict=True)
    grey = Data.from_images(tmp_path / "images", size=7, channels=1, dtype=np.float32)
    np.testing.assert_array_equal(scored(grey)["image"][0], GREY[1:8].astype("f4"), strict=True)
    pack(tmp_path / "images", tmp_path / "kept", Settings(lossless=["*"]))
    found = scored(Data.from_pack(tmp_path / "kept", dtype=tf.uint16))["image"]
    np.testing.assert_array_equal(found, expected, strict=True)
    np.testing.assert_array_equal(scored(Data.from_pack(tmp_path / "kept"))["image"], expected >> 8)
    assert (
        "16-bit cut to 8" in pack(tmp_path / "images", tmp_path / "cut", Settings())["sizes"][0][1]
    )
