"""Exact facts of the audio-visual tasks. tests/soak/ checks what they learn."""

import math
import wave
from itertools import pairwise

import keras
import numpy as np
import pytest
import tensorflow as tf

from ringleader.cluster.guard.failures import summary
from ringleader.configs.loader import load
from ringleader.trainer import UsageError
from ringleader.trainer.tasks.audiovisual.action import Action
from ringleader.trainer.tasks.audiovisual.alignment import Alignment
from ringleader.trainer.tasks.audiovisual.backbone import adaptive_max_pool
from ringleader.trainer.tasks.audiovisual.separation import Separation
from ringleader.trainer.tasks.audiovisual.spectra import Spectra, sdr
from tests.fixtures.clips import LONG, SHORT, clip, write_clips
from tests.fixtures.feeding import scored, trained_on

SAMPLES_PER_FRAME = 21000 / 29.97


def make(task, config, folder=None, **params):
    params = task.Params(**load(config).config.params | params)
    return task(params, {"data": folder} if folder else {})


def without_values(task):
    with keras.StatelessScope(initialize_variables=False):
        task.build()
    return task


def trainable(*models):
    return sum(math.prod(weight.shape) for model in models for weight in model.trainable_weights)


def tone(bin_number, samples=44144):
    return np.sin(2 * np.pi * bin_number / 2048 * np.arange(samples)).astype(np.float32)


def test_the_alignment_network_is_the_published_one():
    task = without_values(make(Alignment, "audiovisual"))
    video, audio, fusion = task.backbone.values()
    assert (video.input.shape[1:], audio.input.shape[1:]) == ((125, 224, 224, 3), (87587, 2))
    assert audio.get_layer("block3_b").output.shape[1:] == (86, 1, 1, 256)
    assert [x.shape[1:] for x in (video.output, audio.output, *fusion.outputs)] == [
        (32, 28, 28, 64),
        (32, 1, 1, 128),
        (32, 28, 28, 128),
        (16, 7, 7, 512),
    ]

    def conv(taps, before, after):  # with its batch norm's offset
        return taps * before * after + after

    def blocks(taps, *widths):
        return sum(
            conv(taps, a, b) + conv(taps, b, b) + b + (conv(1, a, b) if a != b else 0)
            for a, b in pairwise(widths)
        )

    assert trainable(video) == conv(5 * 7 * 7, 3, 64) + blocks(27, 64, 64, 64)
    assert trainable(audio) == conv(65, 2, 64) + blocks(15, 64, 128, 128, 256) + conv(3, 256, 128)
    mix = conv(1, 192, 512) + conv(1, 512, 128) + 128
    assert trainable(fusion) == mix + blocks(27, 128, 128, 128, 256, 256, 512, 512)


def test_the_separation_networks_are_the_published_ones():
    # The backbone is shallow only to save time; its features have the same channels.
    task = without_values(make(Separation, "audiovisual-separation", gan_weight=1, shallow=True))
    assert task.backbone["audio"].input.shape[1:] == (44144, 2)
    assert task.unet.output.shape[1:] == (128, 1024, 4)
    down = [task.unet.get_layer(f"down{n}") for n in range(1, 10)]
    up = [task.unet.get_layer(name) for name in (*(f"up{n}" for n in range(9, 1, -1)), "sources")]
    assert [x.filters for x in down] == [64, 128, 256, *[512] * 6]
    assert [x.filters for x in up] == [*[512] * 5, 256, 128, 64, 4]
    assert [x.input.shape[-1] for x in down[3:6]] == [256 + 64, 512 + 128, 512 + 512]
    assert down[-1].output.shape[1:3] == (1, 2)
    kernels = 16 * (4 * 32 + 32 * 64 + 64 * 128 + 128 * 128) + 128
    assert trainable(task.discriminator) == kernels + (32 + 64 + 128 + 128 + 1)


@pytest.mark.parametrize(("length", "steps"), [(86, 32), (8, 8), (3, 7)])
def test_the_adaptive_pool_takes_each_windows_maximum(length, steps):
    x = np.random.default_rng(0).normal(size=(2, length, 3)).astype(np.float32)
    windows = (
        x[:, n * length // steps : math.ceil((n + 1) * length / steps)] for n in range(steps)
    )
    np.testing.assert_equal(
        adaptive_max_pool(x, steps).numpy(), np.stack([w.max(1) for w in windows], 1)
    )


def first_frames(sounds):
    """Where the fixture's sounds begin, in frames. Each must be an unbroken stretch."""
    numbers = np.round(sounds * 32767) @ (1000, 1)
    assert (np.diff(numbers) == 1).all()
    frames = numbers[:, 0] / SAMPLES_PER_FRAME
    np.testing.assert_allclose(frames, frames.round(), atol=1 / SAMPLES_PER_FRAME)
    return frames.round().astype(int)


def test_a_published_record_gives_its_own_sound_and_a_shifted_one(tmp_path):
    write_clips(tmp_path, "train", [clip(**LONG, side=16)])
    (tmp_path / "train.txt").write_text("train/000.tf\n")
    batch = trained_on(make(Alignment, "audiovisual", tmp_path, size=14).data("train"), 1, 40)
    shown, other = first_frames(batch["sound"]), first_frames(batch["shifted"])
    np.testing.assert_equal(batch["video"][:, :, 7, 7, 0], (shown[:, None] + np.arange(125)) % 256)
    assert (abs(other - shown) >= 65).all()
    assert 10 < (other > shown).sum() < 30
    assert (shown < 26).any() and (shown > 151).any()  # some lie in one JPEG, and most in both


def test_scoring_takes_the_middle_of_a_clips_real_frames(tmp_path):
    records = [clip(**SHORT, side=16, label=7, num_frames=n) for n in (149, 135, 50)]
    task = make(Action, "audiovisual-action", write_clips(tmp_path, "test", records), size=8)
    batch = scored(task.data("test"))
    assert list(first_frames(batch["sound"])) == list(batch["video"][:, 0, 4, 4, 0]) == [12, 5, 0]
    assert list(batch["label"]) == [7] * 3
    assert task.data("validation") is None
    with pytest.raises(UsageError, match="needs a folder train of TFRecord files"):
        task.data("train")


def test_an_unfit_record_is_named_with_its_fault(tmp_path):
    faults = {
        "has no JPEG": clip({}, 105_000, label=0),
        "clips of 125 frames, but this one has 149 frames and sound for 10": clip(
            {"im": 149}, 7007, side=8, label=0
        ),
        "labels from 0 to 100, but this clip has 101": clip(**SHORT, side=8, label=101),
    }
    task = make(Action, "audiovisual-action", write_clips(tmp_path, "test", faults.values()))
    for number, fault in enumerate(faults):
        with pytest.raises(tf.errors.InvalidArgumentError) as caught:
            scored(task.data("test").subset([number]), each=1)
        assert fault in summary(caught.value) and "000.tf" in summary(caught.value)


def test_synthetic_clips_sound_while_they_shine_and_refuse_a_folder(tmp_path):
    batch = trained_on(make(Alignment, "audiovisual-small", synthetic=16).data("train"), 1, 16)
    shining = batch["video"].max(axis=(2, 3, 4)) > 140
    sounding = {k: abs(batch[k]).reshape(16, 32, -1).max(2) > 0.05 for k in ("sound", "shifted")}
    np.testing.assert_equal(sounding["sound"], shining)
    assert 0.35 < (sounding["shifted"] == shining).mean() < 0.65
    with pytest.raises(UsageError, match=r"set params\.synthetic=null"):
        make(Alignment, "audiovisual-small", tmp_path).data("train")


def test_two_clips_are_mixed_equally_loud_except_to_predict(tmp_path):
    loudness = {100: 300, 400: 20000}
    sounds = [np.stack([peak * tone(n, 105_000)] * 2, axis=1) for n, peak in loudness.items()]
    for split in ("test", "predict"):
        write_clips(tmp_path, split, [clip(**SHORT, side=8, sound=sound) for sound in sounds])
    task = make(Separation, "audiovisual-separation", tmp_path, audio_only=True)
    batch = scored(task.data("test"), each=2)
    pitches = abs(np.fft.rfft(batch["sources"][..., :2048])).argmax(-1)
    assert pitches.tolist() == [[100, 400], [400, 100]]
    np.testing.assert_allclose(np.sqrt((batch["sources"] ** 2).mean(-1)), 0.1, rtol=1e-4)
    np.testing.assert_allclose(batch["sound"].mean(-1), batch["sources"].sum(1), atol=1e-6)
    alone = scored(task.data("predict"), each=2)["sound"][..., 0]
    assert (np.sum(alone * batch["sources"][:, 0], axis=1) / 44144 > 0.014).all()


def test_the_spectrogram_is_numpys():
    sound = np.random.default_rng(0).normal(0, 0.1, 44144).astype(np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(sound, 1344)[::336]
    expected = np.fft.rfft(frames * np.hanning(1345)[:-1], 2048)[:, :1024]
    level, phase = np.moveaxis(Spectra(44144, 1344, 336).of(sound), -1, 0)
    found = 10 ** ((90 * level - 10) / 20) * np.exp(1j * np.pi * phase)
    assert found.shape == (128, 1024)
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert (Spectra(44144, 1344, 336).of(0 * sound).numpy()[..., 0] == -1).all()


def test_true_spectrograms_restore_the_sources_and_halving_gains_nothing():
    spectra, sources = Spectra(44144, 1344, 336), np.stack([tone(100), tone(400)])[None]
    mixture = sources.sum(1)
    found = spectra.separate(mixture, *tf.unstack(spectra.of(sources), axis=1)).numpy()
    np.testing.assert_allclose(found[..., 400:-600], sources[..., 400:-600], atol=2e-3)
    np.testing.assert_allclose(sdr(sources, mixture[:, None] / 2), 0, atol=0.01)
    np.testing.assert_allclose(sdr(tone(100), 3 * tone(100) + 0.3 * tone(400)), 20, atol=0.01)


def test_separations_terms_follow_their_definitions(tmp_path):
    task = make(Separation, "audiovisual-separation-small", audio_only=True)
    sources = np.random.default_rng(0).normal(size=(2, 2, 4096)).astype(np.float32)
    batch = {"sources": sources, "sound": np.stack([sources.sum(1)] * 2, axis=-1)}
    truth = task.spectra.of(sources).numpy()
    off = truth + np.float32((0.01, 0.2))
    off[1] = off[1, ::-1].copy()  # with no video, either order is right
    task.backbone, task.unet = {}, lambda *_, **__: np.concatenate([off[:, 0], off[:, 1]], axis=-1)
    # The real candidates come first; the stand-in calls them real, and the others less so.
    task.discriminator = lambda pairs: np.repeat(np.float32([2, 1]), 4).reshape(8, 1, 1, 1)
    expected = {
        "magnitude": 2 * 0.01,
        "phase": 2 * 0.01 * 0.2,
        "adversarial": 0.01 * math.log(1 + math.exp(-1)),
        "discrimination": (math.log(1 + math.exp(-2)) + math.log(1 + math.exp(1))) / 2,
    }
    terms = task.loss(batch, True).loss
    assert terms.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(terms[name], [value] * 2, rtol=1e-3, err_msg=name)

    task.save_prediction({"on_screen": np.float32([0.5, -2])}, tmp_path / "0")
    with wave.open(str(tmp_path / "0-on_screen.wav")) as file:
        assert file.getframerate() == 4096
        assert np.frombuffer(file.readframes(9), np.int16).tolist() == [16384, -32767]
