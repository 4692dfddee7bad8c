"""Between sounds and the spectrograms that the separation network reads and writes."""

import math
from dataclasses import dataclass

import tensorflow as tf

_QUIETEST, _LOUDEST = -100.0, 80.0  # the decibels that -1 and 1 stand for
_HALF_RANGE = (_LOUDEST - _QUIETEST) / 2
_DECIBEL = math.log(10) / 20


@dataclass(frozen=True)
class Spectra:
    samples: int
    window: int
    hop: int

    @property
    def fft(self) -> int:
        return 1 << (self.window - 1).bit_length()

    @property
    def shape(self) -> tuple[int, int]:
        """Time steps and bins. Nyquist's bin is left out, so that the count halves evenly."""
        return 1 + (self.samples - self.window) // self.hop, self.fft // 2

    def of(self, mono: tf.Tensor) -> tf.Tensor:
        """(..., time, bins, 2): the magnitude in decibels and the phase, both from -1 to 1."""
        bins = self._stft(mono)[..., :-1]
        decibels = tf.maximum(tf.math.log(tf.abs(bins)) / _DECIBEL, _QUIETEST)
        level = (decibels - _QUIETEST) / _HALF_RANGE - 1
        return tf.stack([level, tf.math.angle(bins) / math.pi], axis=-1)

    def separate(self, mixture: tf.Tensor, first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
        """(examples, 2, samples): each bin of the mixture, shared by two spectrograms' power."""
        share = tf.sigmoid(2 * _DECIBEL * _HALF_RANGE * (first - second)[..., 0])
        # Only the difference from an even split is resynthesised, so that is what the ends get,
        # where no window reaches.
        lead = tf.cast(tf.pad(share - 0.5, [(0, 0), (0, 0), (0, 1)]), tf.complex64)
        added = tf.signal.inverse_stft(lead * self._stft(mixture), self.window, self.hop, self.fft)
        windows = tf.tile(tf.signal.hann_window(self.window)[None] ** 2, (self.shape[0], 1))
        added /= tf.maximum(tf.signal.overlap_and_add(windows, self.hop), 0.01)
        added = tf.pad(added, [(0, 0), (0, self.samples - added.shape[1])])
        return tf.stack([mixture / 2 + added, mixture / 2 - added], axis=1)

    def _stft(self, mono: tf.Tensor) -> tf.Tensor:
        return tf.signal.stft(mono, self.window, self.hop, self.fft)


def sdr(truth: tf.Tensor, estimate: tf.Tensor) -> tf.Tensor:
    """The scale-invariant signal-to-distortion ratio in decibels, over the last axis.

    The plain ratio would gain 3 dB from merely halving a mixture of two equally loud sounds.
    """

    def energy(sound: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(sound**2, axis=-1) + 1e-8

    explained = truth * (tf.reduce_sum(truth * estimate, axis=-1) / energy(truth))[..., None]
    return tf.math.log(energy(explained) / energy(estimate - explained)) / (2 * _DECIBEL)


def as_picture(spectrogram: tf.Tensor) -> tf.Tensor:
    """(examples, bins, time, 1) with low pitch at the bottom; -50 dB is black and 30 dB white."""
    decibels = (spectrogram[..., :1] + 1) * _HALF_RANGE + _QUIETEST
    return tf.transpose((decibels[:, :, ::-1] + 50) / 80, (0, 2, 1, 3))
