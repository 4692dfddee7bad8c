"""Separating the sound of what is on the screen from that of another clip, mixed into it."""

import wave
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf
from pydantic import Field, PositiveInt, model_validator

from ringleader.trainer import Data, Objective, Output
from ringleader.trainer.tasks.audiovisual.backbone import make_backbone
from ringleader.trainer.tasks.audiovisual.base import ClipTask
from ringleader.trainer.tasks.audiovisual.clips import PREDICT_SPLIT, ClipParams, seeds
from ringleader.trainer.tasks.audiovisual.spectra import Spectra, as_picture, sdr
from ringleader.trainer.tasks.audiovisual.unet import make_discriminator, make_unet

_RMS = 0.1
_PHASE_WEIGHT = 0.01


class Separation(ClipTask):
    """`predict` writes a mono WAV file for each of the two sources. See also `ClipTask`.

    The scores `sdr_*` are scale-invariant ratios in dB, and `sdr_gain` is the mean gain of both
    sources over the mixture.

    Differences from the original: a clip is mixed with a random other clip of its split, not of its
    batch. The U-Net predicts spectrograms directly, as published, but the sounds are made by
    sharing each bin of the mixture in proportion to the two predicted powers.
    """

    class Params(ClipParams):
        """Hyperparameters, besides those of `ClipParams`.

        Attributes:
            window: Of the Fourier transform, in samples.
            hop: Of the Fourier transform, in samples.
            levels: The U-Net's depth.
            gan_weight: Above 0, adds the objective `discriminator` beside `separator`.
            audio_only: Use no video; the cheaper assignment of the two sources counts.
        """

        frames: PositiveInt = 63
        window: int = Field(1344, ge=4)
        hop: PositiveInt = 336
        levels: int = Field(9, ge=5)
        gan_weight: float = Field(0, ge=0)
        audio_only: bool = False

        @model_validator(mode="after")
        def _windows_fit(self) -> Self:
            if not 2 * self.hop <= self.window <= self.samples:
                raise ValueError(
                    f"window must be at least twice the hop ({2 * self.hop}) and at most the "
                    f"clip's {self.samples} samples, not {self.window}"
                )
            return self

    @property
    def spectra(self) -> Spectra:
        return Spectra(self.params.samples, self.params.window, self.params.hop)

    def build(self) -> None:
        params, shape, width = self.params, self.spectra.shape, self.params.width
        self.backbone = {} if params.audio_only else make_backbone(params)
        features = () if params.audio_only else (width, 2 * width, 8 * width)
        self.unet = make_unet(shape, features, width, params.levels, params.bn_momentum)
        if params.gan_weight:
            self.discriminator = make_discriminator(shape, width)

    def objectives(self) -> dict[str, Objective]:
        terms, separator = ["magnitude", "phase"], [self.backbone, self.unet]
        if not self.params.gan_weight:
            return {"separator": Objective(terms, separator)}
        return {
            "separator": Objective([*terms, "adversarial"], separator),
            "discriminator": Objective(["discrimination"], [self.discriminator]),
        }

    def data(self, split: str) -> Data | None:
        if (clips := self.clips.data(split)) is None:
            return None
        if split == PREDICT_SPLIT:
            return clips.map(self._recorded)
        return clips.paired().map(partial(self._mixed, split == "train"))

    def loss(self, batch: Any, training: bool) -> Output:
        return Output(self._terms(*self._compared(batch, training)))

    def evaluate(self, batch: Any) -> Output:
        mixture, truth, estimate = self._compared(batch, False)
        mono, sources = _mono(batch["sound"]), batch["sources"]
        ratios = sdr(sources, self.spectra.separate(mono, *tf.unstack(estimate, axis=1)))
        gains = ratios - sdr(sources, mono[:, None])
        # Against silence, the ratio has no meaning.
        heard = tf.cast(tf.reduce_min(tf.reduce_max(tf.abs(sources), axis=2), 1) > 0, tf.float32)
        scores = {"sdr_on_screen": ratios[:, 0], "sdr_off_screen": ratios[:, 1]}
        scores["sdr_gain"] = tf.reduce_mean(gains, axis=1)
        metrics = {name: (score * heard, heard) for name, score in scores.items()}
        return Output(self._terms(mixture, truth, estimate), metrics)

    def predict(self, batch: Any) -> dict[str, tf.Tensor]:
        mono = _mono(batch["sound"])
        estimate = self._estimate(batch, self.spectra.of(mono), False)
        sounds = self.spectra.separate(mono, *tf.unstack(estimate, axis=1))
        return {"on_screen": sounds[:, 0], "off_screen": sounds[:, 1]}

    def save_prediction(self, prediction: Any, path: Path) -> None:
        for name, sound in prediction.items():
            with wave.open(f"{path}-{name}.wav", "wb") as file:
                file.setparams((1, 2, self.params.sample_rate, 0, "NONE", ""))
                file.writeframes(np.round(sound.clip(-1, 1) * 32767).astype(np.int16).tobytes())

    def pictures(self, batch: Any) -> dict[str, tf.Tensor]:
        mixture, truth, estimate = self._compared(batch, False)

        def row(source: int) -> tf.Tensor:
            panels = map(as_picture, (mixture, truth[:, source], estimate[:, source]))
            gap = [(0, 0), (0, 0), (0, 1), (0, 0)]
            return tf.concat([tf.pad(x, gap, constant_values=1) for x in panels], axis=2)

        return {"on_screen": row(0), "off_screen": row(1)}

    def _estimate(self, batch: Any, mixture: tf.Tensor, training: bool) -> tf.Tensor:
        """(examples, 2, time, bins, 2): the spectrograms of both sources."""
        inputs = [mixture]
        if self.backbone:
            features = self.features(batch["video"], [batch["sound"]], training)
            inputs += [tf.reduce_mean(each, axis=(2, 3)) for each in features]
        return tf.stack(tf.split(self.unet(inputs, training=training), 2, axis=-1), axis=1)

    def _compared(self, batch: Any, training: bool) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The spectrograms of the mixture, of its sources, and of their estimates."""
        sounds = tf.concat([_mono(batch["sound"])[:, None], batch["sources"]], axis=1)
        spectrograms = self.spectra.of(sounds)
        mixture, truth = spectrograms[:, 0], spectrograms[:, 1:]
        estimate = self._estimate(batch, mixture, training)
        if self.params.audio_only:  # nothing says which is which, so the cheaper order counts
            swapped = tf.reverse(estimate, [1])
            costs = [tf.add_n([*_errors(truth, x).values()]) for x in (estimate, swapped)]
            estimate = tf.where((costs[1] < costs[0])[:, None, None, None, None], swapped, estimate)
        return mixture, truth, estimate

    def _terms(self, mixture: tf.Tensor, truth: tf.Tensor, estimate: tf.Tensor) -> dict[str, Any]:
        terms = _errors(truth, estimate)
        if self.params.gan_weight:
            candidates = [*tf.unstack(truth, axis=1), *tf.unstack(estimate, axis=1)]
            pairs = tf.concat([tf.concat([mixture, x], axis=-1) for x in candidates], axis=0)
            logits = tf.stack(tf.split(self.discriminator(pairs), len(candidates)), axis=1)
            real, fake = tf.split(logits, 2, axis=1)

            def surprise(logits: tf.Tensor) -> tf.Tensor:
                return tf.reduce_mean(tf.nn.softplus(-logits), axis=(1, 2, 3, 4))

            terms["adversarial"] = self.params.gan_weight * surprise(fake)
            terms["discrimination"] = (surprise(real) + surprise(-fake)) / 2
        return terms

    def _recorded(self, clip: Any, _: tf.Tensor) -> dict[str, tf.Tensor]:
        first = self.clips.start(clip, None)
        # As loud as the mixtures that it was trained on.
        sound = 2**0.5 * _levelled(self.clips.sound(clip, first))
        return {"sound": sound, **self._seen(clip, first, None)}

    def _mixed(self, augment: bool, pair: Any, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        *whens, look = seeds(seed, 3, wanted=augment)
        firsts = list(map(self.clips.start, pair, whens))
        sounds = tf.stack([_levelled(sound) for sound in map(self.clips.sound, pair, firsts)])
        mixed = {"sound": tf.reduce_sum(sounds, axis=0), "sources": _mono(sounds)}
        return mixed | self._seen(pair[0], firsts[0], look)

    def _seen(self, clip: Any, first: tf.Tensor, seed: tf.Tensor | None) -> dict[str, tf.Tensor]:
        return {} if self.params.audio_only else {"video": self.clips.video(clip, first, seed)}


def _errors(truth: tf.Tensor, estimate: tf.Tensor) -> dict[str, tf.Tensor]:
    errors = tf.reduce_sum(tf.reduce_mean(tf.abs(estimate - truth), axis=(2, 3)), axis=1)
    return {"magnitude": errors[:, 0], "phase": _PHASE_WEIGHT * errors[:, 1]}


def _levelled(sound: tf.Tensor) -> tf.Tensor:
    return _RMS * tf.math.divide_no_nan(sound, tf.sqrt(tf.reduce_mean(sound**2)))


def _mono(stereo: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(stereo, axis=-1)
