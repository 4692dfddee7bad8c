import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

from ringleader.configs.loader import load
from ringleader.trainer import UsageError
from ringleader.trainer.tasks import photographs
from ringleader.trainer.tasks.denoise import Denoise, distort
from tests.fixtures.feeding import one_by_one, trained_on

GREY = tf.fill([100, 100, 3], 0.5)


def denoiser(paths=None, **params):
    return Denoise(Denoise.Params(**params), paths)


def added(noise, low, high=None, seed=0):
    return distort(GREY, noise, low, high or low, tf.constant([seed, 1])).numpy() - 0.5


@pytest.fixture
def grey_files(tmp_path):
    for split in ("train", "val"):
        (tmp_path / split).mkdir()
        Image.new("L", (60, 50), 128).save(tmp_path / split / "grey.png")
    return {"data": tmp_path}


@pytest.mark.parametrize(("sigma", "decibels"), [(0.05, 26.02), (0.1, 20.0)])
def test_gaussian_noise_has_the_analytic_psnr(sigma, decibels):
    noise = added("gaussian", sigma)
    assert -10 * np.log10(np.mean(noise**2)) == pytest.approx(decibels, abs=0.1)
    assert abs(added("gaussian", 0.5)).max() == 0.5  # clipped


def test_uniform_noise_only_brightens():
    quantiles = np.quantile(added("uniform", 0.2), [0, 0.25, 0.5, 1])
    np.testing.assert_allclose(quantiles, [0, 0.05, 0.1, 0.2], atol=0.003)


def test_salt_and_pepper_strike_each_channel_apart():
    noise = added("salt_and_pepper", 0.2)
    shares = [np.mean(noise == value) for value in (-0.5, 0, 0.5)]
    np.testing.assert_allclose(shares, [0.1, 0.8, 0.1], atol=0.01)
    assert np.mean((noise != 0).all(axis=2)) == pytest.approx(0.2**3, abs=0.004)


def test_mixed_noise_draws_a_kind_and_a_level_for_each_image():
    levels = {"gaussian": [], "uniform": [], "salt_and_pepper": []}
    for noise in (added("mixed", 0.05, 0.15, seed) for seed in range(60)):
        if len(np.unique(noise)) == 3:
            levels["salt_and_pepper"].append(np.mean(noise != 0))
        elif noise.min() >= 0:
            levels["uniform"].append(noise.max())
        else:
            levels["gaussian"].append(noise.std())
    for found in levels.values():
        assert len(found) > 10
        assert 0.045 < min(found) < 0.08 and 0.12 < max(found) < 0.155


def test_noise_is_fixed_for_validation_and_fresh_for_training(grey_files):
    task = denoiser(grey_files, crop=64)  # larger than the image
    [first], [second] = (one_by_one(task.data("validation")) for _ in range(2))
    assert first["noisy"].shape == (50, 60, 3)
    np.testing.assert_array_equal(first["noisy"], second["noisy"])
    first, second = trained_on(task.data("train"), steps=2, batch=1)["noisy"]
    assert first.shape == (64, 64, 3)
    assert np.std(first - second) == pytest.approx(0.1 * 2**0.5, rel=0.05)


def test_a_split_may_name_its_noise(grey_files):
    task = denoiser(grey_files)
    [example] = one_by_one(task.data("validation-uniform-0.3"))
    noise = example["noisy"] - example["reference"]
    np.testing.assert_allclose([noise.min(), noise.max()], [0, 0.3], atol=0.002)
    assert task.data("test-0.2") is None
    with pytest.raises(UsageError, match="level above 1"):
        task.data("validation-25")


def test_the_published_model_is_three_separate_networks():
    task = denoiser(**load("denoise").config.params)
    task.build()
    assert task.model.count_params() == 872_067
    kernels = np.concatenate([w.numpy().ravel() for w in task.model.weights if w.name == "kernel"])
    assert kernels.std() == pytest.approx(0.01, rel=0.01)
    green = np.zeros((1, 8, 8, 3), np.float32)
    green[..., 1] = 1
    assert task.model(green).numpy().any(axis=(0, 1, 2)).tolist() == [False, True, False]


@pytest.mark.parametrize(("clip_loss", "output"), [(True, 1.0), (False, 1.5)])
def test_scores_are_of_the_clipped_output(clip_loss, output):
    task = denoiser(clip_loss=clip_loss)
    task.model = lambda noisy, training: tf.fill(noisy.shape, 1.5)
    reference, noisy = np.random.default_rng(0).random((2, 1, 8, 8, 3), np.float32)
    result = task.loss({"reference": reference, "noisy": noisy}, True)
    after, before = (peak_signal_noise_ratio(reference, x) for x in (np.ones_like(noisy), noisy))
    np.testing.assert_allclose(result.loss, np.mean((output - reference) ** 2), rtol=1e-5)
    np.testing.assert_allclose(result.metrics["psnr_gain"], after - before, atol=1e-4)


def test_no_sample_photograph_is_in_two_splits():
    splits = [photographs.photographs(split) for split in ("train", "validation", "test")]
    assert all(splits)
    contents = [image.tobytes() for split in splits for image in split]
    assert len(set(contents)) == len(contents)


def test_missing_samples_name_the_extra(monkeypatch):
    photographs._read.cache_clear()
    monkeypatch.setattr(photographs, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match="`samples` extra"):
        denoiser(samples=True).data("train")
