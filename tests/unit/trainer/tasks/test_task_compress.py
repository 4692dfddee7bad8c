import io

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy.signal import convolve2d
from scipy.special import log_softmax, softmax
from skimage.metrics import peak_signal_noise_ratio

from ringleader.configs.loader import load
from ringleader.trainer import UsageError
from ringleader.trainer.tasks.compress import curves
from ringleader.trainer.tasks.compress.autoencoder import Quantiser, importance_mask
from ringleader.trainer.tasks.compress.context import ContextModel
from ringleader.trainer.tasks.compress.similarity import ms_ssim
from ringleader.trainer.tasks.compress.task import Compress
from tests.rigs.image_sets import cutting

TINY = {"width": 4, "groups": 0, "channels": 4, "context_width": 4, "distortion": "mse"}


def compressor(**params):
    keras.utils.set_random_seed(0)
    task = Compress(Compress.Params(**params))
    task.build()
    return task


def with_noise(image):
    noisy = image + np.random.default_rng(0).normal(10, 25, image.shape)
    return image.astype(np.float32), noisy.clip(0, 255).astype(np.float32)


def reference_ms_ssim(x, y):
    """In float64, with a full 2-D window and each variance apart."""
    x, y, result = x.astype(float), y.astype(float), 1
    for scale, weight in enumerate([0.0448, 0.2856, 0.3001, 0.2363, 0.1333]):
        size = min(11, *x.shape[:2])
        rows, columns = np.indices((size, size)) - (size - 1) / 2
        window = np.exp(-(rows**2 + columns**2) / (2 * (1.5 * size / 11) ** 2))

        def mean(a, window=window / window.sum()):  # noqa: B008
            return np.dstack([convolve2d(a[..., c], window, "valid") for c in range(3)])

        mx, my = mean(x), mean(y)
        vx, vy, cov = mean(x * x) - mx**2, mean(y * y) - my**2, mean(x * y) - mx * my
        value = (2 * cov + 7.65**2) / (vx + vy + 7.65**2)
        if scale == 4:
            value *= (2 * mx * my + 2.55**2) / (mx**2 + my**2 + 2.55**2)
        result *= value.mean() ** weight
        x, y = (np.pad(a, [(0, len(a) % 2), (0, a.shape[1] % 2), (0, 0)], "edge") for a in (x, y))
        x, y = ((a[::2, ::2] + a[1::2, ::2] + a[::2, 1::2] + a[1::2, 1::2]) / 4 for a in (x, y))
    return result


def test_the_context_model_is_causal():
    keras.utils.set_random_seed(0)
    shape, count = (3, 4, 5), 60  # channels, rows, columns: the order of coding
    start = np.random.default_rng(0).normal(size=count).astype(np.float32)
    volumes = np.vstack([start, start + 3 * np.eye(count, dtype=np.float32)]).reshape(-1, *shape)
    logits = ContextModel(16, 6)(tf.constant(volumes.transpose(0, 2, 3, 1)), tf.constant(0.5))
    logits = logits.numpy().transpose(0, 3, 1, 2, 4).reshape(count + 1, count, 6)
    moved = (logits[1:] != logits[0]).any(axis=2)  # by the changed place, and the predicted one
    assert not np.tril(moved).any()
    middle = np.ravel_multi_index((1, 1, 2), shape)
    assert moved[middle, [middle + 1, middle + 5, middle + 20]].all()  # right, below, behind


def test_the_quantiser_is_hard_forwards_and_soft_backwards():
    quantiser, centres = Quantiser(3), np.array([1.0, -1.0, 0.25])
    quantiser.centres.assign(centres)
    z = np.array([-3.0, -0.3, 0.6, 0.7])
    latent = tf.constant(z, tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(latent)
        values, symbols = quantiser(latent)
    assert symbols.numpy().tolist() == [1, 2, 2, 0]
    assert values.numpy().tolist() == [-1, 0.25, 0.25, 1]

    def soft(z, centres):
        return (centres * softmax(-((z[:, None] - centres) ** 2), axis=1)).sum()

    by_latent, by_centre = tape.gradient(values, [latent, quantiser.centres.value])
    here, h = soft(z, centres), 1e-7
    expected = [(soft(z + h * step, centres) - here) / h for step in np.eye(4)]
    np.testing.assert_allclose(by_latent, expected, atol=1e-4)
    expected = [(soft(z, centres + h * step) - here) / h for step in np.eye(3)]
    np.testing.assert_allclose(by_centre, expected, atol=1e-4)


def test_importance_opens_the_channels_in_turn():
    mask = importance_mask(tf.constant([[0.0], [0.625], [1.0]]), 4)
    assert mask.numpy().tolist() == [[0, 0, 0, 0], [1, 1, 0.5, 0], [1, 1, 1, 1]]


def test_ms_ssim_is_tensorflows_where_that_works():
    x, y = (image[None, ..., :1] for image in with_noise(cutting(0, 0, 181, 200)))
    np.testing.assert_allclose(ms_ssim(x, y), tf.image.ssim_multiscale(x, y, 255), atol=1e-4)


@pytest.mark.parametrize("size", [(160, 160), (32, 32), (13, 37)])
def test_ms_ssim_shrinks_its_window_for_small_crops(size):
    x, y = with_noise(cutting(1, 0, *size))
    np.testing.assert_allclose(ms_ssim(x[None], y[None]), reference_ms_ssim(x, y), atol=1e-4)


def test_ms_ssim_has_a_finite_gradient_for_opposite_images():
    x = tf.constant(np.random.default_rng(0).uniform(0, 255, (1, 32, 32, 3)), tf.float32)
    y = tf.Variable(255 - x)
    with tf.GradientTape() as tape:
        likeness = ms_ssim(x, y)
    assert likeness < 0.1
    assert np.isfinite(tape.gradient(likeness, y)).all()


def test_the_published_model_has_its_parameters():
    task = compressor(**load("compress").config.params)
    counts = {
        name: sum(np.prod(w.shape) for part in objective.variables for w in part.trainable_weights)
        for name, objective in task.objectives().items()
    }
    assert round(counts["autoencoder"] / 1e6, 1) == 10.0
    assert round(counts["context"] / 1e3, 1) == 23.8


def test_the_rate_is_a_hinge_for_each_image_and_bits_are_per_real_pixel():
    task = compressor(**TINY, target_entropy=1.0, rate_weight=10)
    # Importance 0.5, so that two of four channels pass, and every symbol is centre 0.
    for model in (task.encoder, task.context.last):
        for weight in model.trainable_weights:
            weight.assign(np.zeros(weight.shape))
    task.quantiser.centres.assign(np.arange(6.0))
    task.context.last.bias.assign(bias := np.array([0.5, 1, 0, 0, -1, 0]))
    bits = -log_softmax(bias)[0] / np.log(2)
    batch = {"image": tf.constant(cutting(0, 0, 20, 30)[None])}  # padded to 24 x 32
    output = task.loss(batch, False)
    np.testing.assert_allclose(output.metrics["bpp"], bits * 4 * 3 * 4 / (20 * 30), rtol=1e-5)
    np.testing.assert_allclose(output.loss["rate"], 10 * (0.75 * bits - 1), rtol=1e-5)
    task.params.target_entropy = 2.5
    assert task.loss(batch, False).loss["rate"] == 0
    pictures = task.pictures(batch)
    assert pictures["output"].shape == (1, 20, 30, 3)
    np.testing.assert_array_equal(pictures["heatmap"], np.full((1, 20, 30, 1), 0.5))


def test_the_rate_reaches_the_encoder_only_through_the_importance_map():
    task = compressor(**TINY, target_entropy=0)
    with tf.GradientTape() as tape:
        rate = task.loss({"image": tf.constant(cutting(0, 0, 16, 16)[None])}, True).loss["rate"]
    by_channel = tape.gradient(rate, task.encoder.layers[-1].beta.value).numpy()
    assert by_channel[0] > 0
    assert not by_channel[1:].any()


def test_a_measured_curve_passes_through_pillows_own_points():
    image, points = cutting(1, 0), []
    for quality in (15, 25):
        file = io.BytesIO()
        Image.fromarray(image).save(file, "JPEG", quality=quality, subsampling=0)
        scan = file.getvalue().rpartition(b"\xff\xda")[2][12:]
        decoded = np.asarray(Image.open(file))
        scores = reference_ms_ssim(image, decoded), peak_signal_noise_ratio(image, decoded)
        points.append([8 * len(scan) / (72 * 96), *scores])
    rates, *scores = np.transpose(points)
    between = (rates[0] < curves.RATES) & (rates[1] > curves.RATES)
    assert between.any()
    [curve] = curves.Codec("jpeg").curves(tf.constant(image[None])).numpy()
    expected = [np.interp(curves.RATES[between], rates, row) for row in scores]
    np.testing.assert_allclose(curve[:, between], expected, atol=2e-4)
    assert np.isnan(curve[:, 0]).all()  # JPEG cannot go down to 0.1 bits


def test_the_gain_over_curve_files_is_taken_where_all_images_reach(tmp_path):
    (tmp_path / "BPG").mkdir()
    (tmp_path / "BPG/a_out.csv").write_text("5,1.200,0.1,0.990,40.000\n50,0.200,0.1,0.890,30.000\n")
    (tmp_path / "BPG/b_out.csv").write_text("5,1.400,0.1,0.950,36.000\n50,0.400,0.1,0.850,26.000\n")
    [(name, curve)] = curves.read_curves(tmp_path).items()
    assert name == "bpg"
    scores, both = np.array([[0.9, 30], [0.96, 33]]), np.stack([curve, curve])
    # At 0.7 bits, a has 0.94 and 35 dB, and b has 0.88 and 29 dB.
    found = curves.gains(np.array([0.5, 0.9]), scores, both)
    assert found == pytest.approx({"ms_ssim_gain": 0.02, "psnr_gain": -0.5}, abs=1e-5)
    assert np.isnan(curves.gains(np.array([0.3, 0.3]), scores, both)["psnr_gain"])


def test_bad_curve_files_are_named(tmp_path):
    with pytest.raises(UsageError, match="there are no curves in"):
        curves.read_curves(tmp_path)
    (tmp_path / "a_out.csv").write_text("5,1.2,0.1,0.99,40\n50,0.2,0.1,n/a,30\n")
    with pytest.raises(UsageError, match=r"a_out\.csv:2: ms_ssim is 'n/a'"):
        curves.read_curves(tmp_path)


def test_ms_ssim_is_the_same_where_float32_is_convolved_as_tf32(monkeypatch):
    convolve, random = tf.nn.depthwise_conv2d, np.random.default_rng(0)

    def as_tf32(x):
        if x.dtype != tf.float32:
            return x
        return ((x.numpy().view("i4") + (1 << 12)) >> 13 << 13).view("f4")

    bright = random.normal(230, 3, (1, 64, 64, 3)).astype("float32")
    pair = tf.constant(bright), tf.constant(bright + random.normal(0, 3, bright.shape), tf.float32)
    exact = ms_ssim(*pair)
    monkeypatch.setattr(
        tf.nn, "depthwise_conv2d", lambda x, k, *a: convolve(as_tf32(x), as_tf32(k), *a)
    )
    np.testing.assert_allclose(ms_ssim(*pair), exact, atol=1e-6)
