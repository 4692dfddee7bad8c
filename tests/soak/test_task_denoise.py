import math

import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

from ringleader.trainer.tasks.photographs import photographs
from tests.rigs.image_sets import class_folders, flat_folder
from tests.rigs.product import Run, ringleader


def test_the_small_config_gains_five_decibels_on_unseen_photographs(tmp_path, record_property):
    run, out = Run(tmp_path / "run"), tmp_path / "cleaned"
    ringleader("run", "denoise-small", "-n", 2, "--run-dir", run).expect(0)
    for split in ("test-0.05", "test", "test-0.2", "test-0.5"):
        record_property(split, run.rows(split)[0])
    [test] = run.rows("test")
    assert test["noisy_psnr"] == pytest.approx(20.3, abs=0.3)  # 20 dB, and a little from clipping
    assert test["psnr_gain"] >= 5
    sweep = [run.rows(split)[0]["noisy_psnr"] for split in ("test-0.05", "test-0.2", "test-0.5")]
    assert 26 < sweep[0] < 26.5 and 14 < sweep[1] < 15.5 and sweep[2] < 10

    ringleader("predict", run, "--out", out, "-n", 1).expect(0)
    cleaned = [np.asarray(Image.open(path)) for path in sorted(out.glob("*.png"))]
    scores = list(map(peak_signal_noise_ratio, photographs("test"), cleaned))
    assert np.mean(scores) == pytest.approx(test["psnr"], abs=0.02)


def test_the_published_config_reads_imagenet(tmp_path):
    run, data = Run(tmp_path / "run"), tmp_path / "ImageNet"
    class_folders(data / "train", {"n01440764": 0, "n01443537": 1}, each=3)
    flat_folder(data / "val", 3)
    small = ("train.batch_size=4", "train.length=3", "params.noise=mixed", "params.level=[0,0.5]")
    ringleader("run", "denoise", f"paths.data={data}", *small, "-n", 2, "--run-dir", run).expect(0)
    [row] = run.rows("validation")
    assert row["step"] == 3 and math.isfinite(row["psnr"])
    names = {path.stem for path in run.path.glob("pictures/*/*.png")}
    assert names == {"reference", "distorted", "cleaned"}
