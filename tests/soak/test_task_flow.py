import csv
import math
import struct

import numpy as np
import pytest
from PIL import Image
from skimage.data import chelsea

from tests.fixtures.mnist_and_flow import write_chairs, write_sintel
from tests.rigs.product import Run, ringleader
from tests.rigs.series import Series
from tests.rigs.shipped import add_briefly


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("flow") / "run")
    ringleader("run", "flow-small", "-n", 2, "--run-dir", run).expect(0)
    return run


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flow-full")
    write_chairs(folder / "chairs", [1, 1, 2, 1], (70, 90))
    write_sintel(folder / "sintel", ["alley_1", "cave_2"], 3, (70, 90))
    series = Series(folder, ranks=2)
    add_briefly(
        series,
        "flow",
        "flow",
        3,
        params={"crop": [64, 64]},
        paths={"data": str(folder / "chairs")},
        train={"batch_size": 2},
    )
    add_briefly(
        series,
        "flow-sintel",
        "flow-sintel",
        3,
        params={"crop": [64, 80], "workers": 1},
        paths={"data": str(folder / "sintel")},
        init_from=str(folder / "flow"),
        train={"batch_size": 2},
        log={"pictures": None},
    )
    return series.run()


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    series = Series(tmp_path_factory.mktemp("flow-mixed"), ranks=2)
    for precision in ("float32", "mixed_bfloat16", "mixed_float16"):
        add_briefly(
            series,
            precision,
            "flow-small",
            12,
            params={"context": [8, 8, 8], "dense": True, "residual": True, "crop": [16, 16]},
            train={"batch_size": 2, "precision": precision},
            log={"pictures": None},
        )
    return series.run()


def test_the_small_config_halves_the_error_of_zero_flow(small, record_property):
    [test] = small.rows("test")
    record_property("test", test)
    assert test["epe"] < test["zero_flow_epe"] / 2


def test_predict_writes_the_motion_of_a_users_frames_as_flo(small, tmp_path):
    frames, out = tmp_path / "frames", tmp_path / "out"
    frames.mkdir()
    # A window that moves left and down sees its contents move right and up.
    for name, (x, y) in {"9.png": (120, 80), "10.png": (118, 81), "11.png": (119, 81)}.items():
        Image.fromarray(chelsea()[y : y + 75, x : x + 101]).save(frames / name)
    arguments = (f"paths.frames={frames}", "--split", "frames", "--out", out, "-n", 1)
    ringleader("predict", small, *arguments).expect(0)
    rows = list(csv.DictReader((out / "predictions.csv").read_text().splitlines()))
    assert [row["file"] for row in rows] == [str(frames / "9.png"), str(frames / "10.png")]
    for path, motion in zip(sorted(out.glob("*.flo")), [(2, -1), (-1, 0)], strict=True):
        content = path.read_bytes()
        assert struct.unpack("<f2i", content[:12]) == (202021.25, 101, 75)
        flow = np.frombuffer(content[12:], "<f4").reshape(75 * 101, 2)
        assert np.median(flow, axis=0) == pytest.approx(motion, abs=0.45)


@pytest.mark.parametrize("name", ["flow", "flow-sintel"])
def test_the_full_configs_train_on_the_published_layouts(full, name):
    assert [math.isfinite(row["loss"]) for row in full[name].rows("train")] == [True] * 3
    assert "no gradient" not in full[name].said
    scores = full[name].rows("validation")[-1]
    assert math.isfinite(scores["epe"])
    assert scores["zero_flow_epe"] == pytest.approx(math.hypot(2, 1), rel=1e-4)


def test_the_full_config_for_sintel_starts_from_every_weight(full):
    assert "14,079,050 values" in full["flow-sintel"].said


@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_trains_and_agrees_with_float32(mixed, precision):
    exact, rows = mixed["float32"].rows("train"), mixed[precision].rows("train")
    assert rows[0]["loss"] != exact[0]["loss"]
    assert rows[0]["loss"] == pytest.approx(exact[0]["loss"], rel=0.05)
    assert not rows[-1].get("skipped")
    assert rows[-1]["grad_norm"] > 0
