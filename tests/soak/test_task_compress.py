import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

from ringleader.trainer.tasks.compress.task import Compress
from ringleader.trainer.tasks.photographs import photographs
from tests.rigs.image_sets import cutting, flat_folder, image_shard
from tests.rigs.product import Run, ringleader


def test_the_small_config_reaches_22_decibels_below_half_a_bit(tmp_path, record_property):
    run, out = Run(tmp_path / "run"), tmp_path / "decoded"
    ringleader("run", "compress-small", "-n", 2, "--run-dir", run).expect(0)
    [test] = run.rows("test")
    record_property("test", test)
    assert test["psnr"] >= 22
    assert test["bpp"] < 0.5
    assert math.isfinite(test["webp_psnr_gain"]) and math.isfinite(test["webp_ms_ssim_gain"])

    ringleader("predict", run, "--out", out, "-n", 1).expect(0)
    decoded = [np.asarray(Image.open(path)) for path in sorted(out.glob("*.png"))]
    scores = list(map(peak_signal_noise_ratio, photographs("test"), decoded))
    assert np.mean(scores) == pytest.approx(test["psnr"], abs=0.01)


def test_the_published_config_reads_shards_and_codec_curves(tmp_path):
    run, data, curves = Run(tmp_path / "run"), tmp_path / "records", tmp_path / "bpg"
    for number in range(2):
        images = [cutting(number, n, 256, 300) for n in range(3)]
        image_shard(data / "train" / f"train_{number:08}.tfrecord", images)
    image_shard(data / "val" / "val_00000000.tfrecord", [cutting(2, 0), cutting(2, 1)])
    kodak = flat_folder(tmp_path / "kodak", 2, "kodim{:02}.png")
    curves.mkdir()
    for image in kodak.iterdir():
        text = "5,2.000,0.9,0.990,40.000\n50,0.000,0.5,0.890,20.000\n"
        (curves / f"{image.stem}_out.csv").write_text(text)
    paths = f"paths.data={data}", f"paths.test={kodak}", f"paths.test_curves={curves}"
    small = "train.batch_size=2", "train.length=3"
    ringleader("run", "compress", *paths, *small, "-n", 2, "--run-dir", run).expect(0)

    [train], [test] = run.rows("train"), run.rows("test")
    assert math.isfinite(train["loss"])
    assert [train["lr_autoencoder"], train["lr_context"]] == pytest.approx([8e-5, 1e-4])
    assert test["bpg_psnr_gain"] == pytest.approx(test["psnr"] - 20 - 10 * test["bpp"], abs=1e-3)
    assert "bpg_psnr_gain" not in run.rows("validation")[0]
    names = {path.stem for path in run.path.glob("pictures/*/*.png")}
    assert names == {"input", "output", "heatmap"}
    assert run.events("train").Histograms("centres")


@pytest.mark.parametrize("precision", ["float32", "mixed_bfloat16"])
def test_the_gradients_compile_with_xla_as_on_a_gpu(precision, request):
    request.addfinalizer(lambda: keras.mixed_precision.set_global_policy("float32"))
    keras.mixed_precision.set_global_policy(precision)
    task = Compress(Compress.Params(width=8, groups=0, channels=4, context_width=4))
    task.build()
    weights = [*task.encoder.trainable_weights, *task.context.trainable_weights]

    @tf.function(jit_compile=True)
    def gradients(images):
        with tf.GradientTape() as tape:
            loss = sum(task.loss({"image": images}, True).loss.values())
        return tape.gradient(loss, weights)

    found = gradients(np.stack([cutting(0, 0, 32, 32), cutting(1, 0, 32, 32)]))
    assert 0 < tf.linalg.global_norm(found) < math.inf
