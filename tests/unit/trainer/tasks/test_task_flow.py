import struct
from importlib.resources import files

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy.ndimage import map_coordinates

from ringleader.trainer import UsageError
from ringleader.trainer.tasks.flow import folders
from ringleader.trainer.tasks.flow.augmentation import random_view
from ringleader.trainer.tasks.flow.colours import colour_wheel
from ringleader.trainer.tasks.flow.flo import read_flo
from ringleader.trainer.tasks.flow.matching import cost_volume, warp
from ringleader.trainer.tasks.flow.task import Flow
from tests.fixtures.mnist_and_flow import flo_bytes, frame, write_chairs, write_sintel
from tests.rigs.lone_task import built, examples, parameters

NAN = float("nan")


def by_scipy(image, flow):
    y, x = np.indices(flow.shape[:2])
    places = [y + flow[..., 1], x + flow[..., 0]]
    channels = np.moveaxis(np.asarray(image, float), 2, 0)
    return np.dstack([map_coordinates(c, places, order=1, mode="nearest") for c in channels])


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    ("dense", "residual", "count"),
    [
        (False, False, 4_705_064),
        (True, False, 9_374_274),
        (False, True, 6_774_064),
        (True, True, 14_079_050),
    ],
)
def test_the_published_parameter_counts(dense, residual, count):
    assert (
        parameters(built("flow", f"params.dense={dense}", f"params.residual={residual}")) == count
    )


def test_warping_by_the_true_flow_restores_the_left_image_of_a_real_stereo_pair():
    folder = files("skimage") / "data"
    left, right = (
        np.asarray(Image.open(folder / f"motorcycle_{side}.png"), np.float32)
        for side in ("left", "right")
    )
    disparity = np.load(folder / "motorcycle_disp.npz")["arr_0"]
    known = np.isfinite(disparity) & (np.arange(left.shape[1]) >= disparity)
    flow = np.dstack([-np.where(known, disparity, 0), np.zeros_like(disparity)])

    def error(flow):
        return np.abs(warp(tf.constant(right[None]), flow[None])[0] - left)[known].mean()

    restored, unwarped, one_off = error(flow), error(0 * flow), error(flow + np.array([1, 0]))
    print(f"mean error of 255: {restored:.2f}; no warp {unwarped:.2f}; a pixel off {one_off:.2f}")
    assert restored < unwarped / 4
    assert restored < min(one_off, error(flow - np.array([1, 0])))


def test_the_warp_is_bilinear_and_clamps_at_the_edges():
    images, flows = noise(2, 5, 7, 3), 3 * noise(2, 5, 7, 2)
    expected = [by_scipy(image, flow) for image, flow in zip(images, flows, strict=True)]
    np.testing.assert_allclose(warp(tf.constant(images), flows), expected, atol=1e-5)


def test_a_flow_that_overflowed_gives_nan_and_no_error():
    assert np.isnan(warp(tf.ones((1, 2, 2, 1)), tf.fill((1, 2, 2, 2), NAN))).all()


def test_the_cost_volume_has_every_offset():
    first, second = noise(2, 2, 4, 5, 3)
    expected = np.zeros((2, 4, 5, 5, 5))
    for n, y, x, dy, dx in np.ndindex(expected.shape):
        if 0 <= y + dy - 2 < 4 and 0 <= x + dx - 2 < 5:
            expected[n, y, x, dy, dx] = first[n, y, x] @ second[n, y + dy - 2, x + dx - 2] / 3
    found = cost_volume(tf.constant(first), tf.constant(second), 2)
    np.testing.assert_allclose(found, expected.reshape(2, 4, 5, 25), atol=1e-6)


def test_any_size_is_padded_at_the_bottom_and_right_and_cropped_back():
    model, frames = built("flow-small").model, noise(2, 1, 13, 19, 3)
    flow, levels = model(list(frames))
    padded, _ = model(list(np.pad(frames, [(0, 0), (0, 0), (0, 3), (0, 5), (0, 0)])))
    assert [level.shape[1:3] for level in levels] == [(2, 3), (4, 6), (8, 12)]
    np.testing.assert_array_equal(flow, padded[:, :13, :19])
    finest = Image.fromarray(levels[-1][0, ..., 0].numpy())
    enlarged = finest.resize((24, 16), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(padded[0, ..., 0], 2 * np.asarray(enlarged), atol=1e-4)


def test_the_model_survives_a_keras_file(tmp_path):
    model, frames = built("flow-small").model, list(noise(2, 1, 8, 8, 3))
    model.save(tmp_path / "flow.keras")
    again = keras.saving.load_model(tmp_path / "flow.keras", {"PWCNet": type(model)})
    np.testing.assert_array_equal(again(frames)[0], model(frames)[0])


@pytest.mark.parametrize("form", ["multiscale", "robust"])
def test_the_losses_leave_out_unknown_flow_and_padding(form):
    task = Flow(Flow.Params(channels=[1, 1, 1], level_weights=[0.3, 0.1], loss=form))
    levels = [tf.ones((1, 2, 3, 2)) * [1, 0], tf.ones((1, 4, 6, 2)) * [2, 0]]
    task.model = lambda frames: (tf.ones((1, 16, 20, 2)) * [8, 0], levels)
    truth = np.full((1, 16, 20, 2), (32, 32), np.float32)
    truth[:, 8:] = NAN
    image = np.zeros((1, 16, 20, 3), np.uint8)
    output = task.loss({"first": image, "second": image, "flow": truth}, True)
    # The error is (24, 32) on 8 x 20 pixels: (3, 4) on 2.5 at level 3, and (6, 8) on 10 at level 2.
    sums = (2.5 * 5, 10 * 10) if form == "multiscale" else (17.51**0.4, 140.01**0.4)
    found = {name: float(term[0]) for name, term in output.loss.items()}
    assert found == pytest.approx({"level_3": 0.3 * sums[0], "level_2": 0.1 * sums[1]})
    assert np.ravel(output.metrics["epe"]) == pytest.approx([40 * 160, 160])
    assert np.ravel(output.metrics["zero_flow_epe"]) == pytest.approx([32 * 2**0.5 * 160, 160])


def test_augmented_flow_still_leads_to_the_same_point():
    # Each pixel's colour is its place, and frame 2 is frame 1 moved by (9, -6).
    y, x = np.indices((60, 70))
    first, second = (
        np.dstack([3 * (x - u), 3 * (y - v), x * 0]) + 30 for u, v in [(0, 0), (9, -6)]
    )
    example = {"first": first, "second": second, "flow": np.full((60, 70, 2), (9.0, -6.0))}
    example = {name: tf.constant(array, tf.float32) for name, array in example.items()}
    view = tf.function(lambda seed: random_view(example, seed, (40, 48), True), autograph=False)
    seen, middle = set(), np.s_[15:25, 15:33]
    for number in range(64):
        found = {name: x.numpy() for name, x in view(tf.constant([number, 0])).items()}
        assert (
            np.abs(by_scipy(found["second"], found["flow"]) - found["first"])[middle].max() <= 1.01
        )
        u, v = found["flow"][20, 20]
        zoomed = u != round(u)
        seen |= {(u > 0, v > 0), "zoomed" if zoomed else "plain" if abs(u) == 9 else "shifted"}
    assert len(seen) == 4 + 3


def test_a_crop_keeps_unknown_flow_in_place_and_is_unknown_beyond_the_frames():
    flow = np.ones((4, 5, 2), np.float32)
    flow[1, 2] = NAN
    example = {"first": frame(0, (4, 5)), "second": frame(1, (4, 5)), "flow": flow}
    same, larger = (random_view(example, [1, 2], crop, False) for crop in [(4, 5), (7, 9)])
    for name, array in example.items():
        np.testing.assert_array_equal(same[name], array)
    assert np.isfinite(larger["flow"]).sum() == np.isfinite(flow).sum()


def test_the_synthetic_motion_is_the_flow_that_comes_with_it():
    batch = examples(built("flow-small").data("test"), 16)

    def error(shift):
        pairs = zip(batch["second"], batch["flow"] + shift, strict=True)
        return np.abs([by_scipy(*pair) for pair in pairs] - batch["first"])[:, 4:-4, 4:-4].mean()

    assert 2 < np.abs(batch["flow"]).max() <= 3
    assert error((0, 0)) < min(map(error, [(0.2, 0), (-0.2, 0), (0, 0.2), (0, -0.2)]))


def test_the_colour_wheel():
    yellow, blue = (2 * np.pi * place / 55 for place in (15, 36))
    flow = [[0, 0], [2, 0], [1, 0], [9, 0], [NAN, 0]]
    flow += [[2 * np.cos(angle), 2 * np.sin(angle)] for angle in (yellow, blue)]
    colours = [[1, 1, 1], [1, 0, 0], [1, 0.5, 0.5], [1, 0, 0], [0, 0, 0], [1, 1, 0], [0, 0, 1]]
    np.testing.assert_allclose(colour_wheel(tf.constant(flow, tf.float32), 2.0), colours, atol=0.02)


def test_a_prediction_is_a_flo_file(tmp_path):
    flow = noise(3, 5, 2)
    Flow().save_prediction({"flow": flow}, tmp_path / "one")
    assert (tmp_path / "one.flo").read_bytes() == flo_bytes(flow)
    np.testing.assert_array_equal(read_flo(tmp_path / "one.flo"), flow)


def test_chairs_is_split_by_its_list(tmp_path):
    write_chairs(tmp_path, [1, 2, 1], (6, 8))
    (tmp_path / "FlyingChairs_train_val.txt").write_bytes(b"\xef\xbb\xbf1\r\n2\r\n1\r\n\r\n")
    task = Flow(paths={"data": tmp_path})
    assert (len(task.data("train")), len(task.data("validation"))) == (2, 1)
    batch = examples(task.data("validation"), 1)
    np.testing.assert_array_equal(batch["first"][0], frame(2, (6, 8)))
    np.testing.assert_array_equal(batch["second"][0], frame(3, (6, 8)))
    assert (batch["flow"][0, :5, :6] == (2, 1)).all()
    assert np.isfinite(batch["flow"]).sum() == 5 * 6 * 2


def test_sintel_is_split_by_scene(tmp_path):
    write_sintel(tmp_path, "abcdefghi", 3, (2, 2))
    train, validation = (folders.sintel(tmp_path, ["clean", "final"], x) for x in (False, True))
    assert (len(train), len(validation)) == (7 * 4, 2 * 4)
    assert {pair.first.parent.name for pair in validation} == set("ai")
    names = [str(path.relative_to(tmp_path / "training")) for path in train[-1]]
    assert names == ["final/h/frame_0002.png", "final/h/frame_0003.png", "flow/h/frame_0002.flo"]
    assert len(Flow(paths={"sintel": tmp_path}).data("sintel-final")) == 9 * 2


def test_frames_are_paired_in_counting_order_within_each_folder(tmp_path):
    for name in ("a/f10.png", "a/f9.PNG", "a/._f9.png", "a/notes.txt", "b/1.jpg", "b/2.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    names = [(pair.first.name, pair.second.name) for pair in folders.consecutive(tmp_path)]
    assert names == [("f9.PNG", "f10.png"), ("1.jpg", "2.jpg")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("FlyingChairs_train_val.txt", None, "a download of its own"),
        ("FlyingChairs_train_val.txt", b"1\n3\n", "txt:2: expected 1 or 2, not '3'"),
        ("data/00001_img2.ppm", None, "00001_img2.ppm is missing"),
        ("data/00001_img2.ppm", b"P6 8 6 255\n123", "cannot read the image .*00001_img2.ppm"),
        ("data/00001_flow.flo", b"", "is not a .flo file"),
        ("data/00001_flow.flo", struct.pack("<4s2i", b"PIEH", 2**30, 2**30), "has 0 bytes"),
        ("data/00001_flow.flo", flo_bytes(noise(6, 8, 2))[:-1], "claims 8 x 6 pixels"),
        ("data/00001_flow.flo", flo_bytes(noise(8, 6, 2)), "is 6 x 8, but must be 8 x 6"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    write_chairs(tmp_path, [1, 2], (6, 8))
    (tmp_path / name).unlink()
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=message):
        folders.read_pair(folders.chairs(tmp_path, False), 0, None)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("params.finest_level=7", "finest_level is at most 6"),
        ("params.finest_level=3", "level_weights needs one for each of levels 6 to 3"),
        ("params.context=[]", "residual needs a context network"),
    ],
)
def test_params_that_do_not_fit_together_are_refused(override, message):
    with pytest.raises(UsageError, match=message):
        built("flow", override)
