"""Generated clips: a blob that lights up at random times, and a tone that sounds while it does.

Each clip is of one of four kinds, which sets the blob's colour and the range of the tone's pitch.
"""

import zlib
from typing import Any

import numpy as np
import tensorflow as tf

from ringleader.trainer import Data
from ringleader.trainer.tasks.audiovisual.clips import Clips

_HELD_OUT = {"validation": 256, "test": 512}
_COLOURS = np.array([(0.9, 0.3, 0.2), (0.8, 0.8, 0.2), (0.2, 0.8, 0.4), (0.3, 0.4, 0.9)])
_LOWEST_PITCH, _OCTAVES = 0.04, 2  # in cycles a sample: the third harmonic stays below Nyquist's
_REST, _NOTE = (2, 7), (2, 5)  # in frames


class Synthetic(Clips):
    def data(self, split: str) -> Data | None:
        count = self.params.synthetic if split == "train" else _HELD_OUT.get(split)
        if count is None:
            return None
        rng = np.random.default_rng(zlib.crc32(split.encode()))
        length, kinds = self.needed + self.params.frames, len(_COLOURS)
        label = rng.permutation(count) % kinds
        return Data.from_arrays(
            {
                "label": label,
                "length": np.full(count, length, np.int32),
                "playing": _notes(rng, count, length),
                "colour": _COLOURS[label] + rng.uniform(-0.1, 0.1, (count, 3)),
                "path": rng.uniform(0.2, 0.8, (count, 2, 2)),
                "pitch": _LOWEST_PITCH * 2 ** (_OCTAVES * (label + rng.random(count)) / kinds),
                "harmonics": rng.uniform(0.5, 1, (count, 3)) / (1, 2, 3),
                "gains": rng.uniform(0.1, 0.3, (count, 2)),
                "noise": rng.integers(1 << 30, size=count, dtype=np.int32),
            }
        )

    def video(self, clip: Any, first: tf.Tensor, seed: tf.Tensor | None) -> tf.Tensor:
        frames, size = self.params.frames, self.params.size
        times = first + tf.range(frames)
        progress = tf.cast(times / clip["length"], tf.float32)[:, None]
        centres = clip["path"][0] * (1 - progress) + clip["path"][1] * progress
        pixels = (np.arange(size, dtype=np.float32) + 0.5) / size
        rows, columns = tf.unstack(tf.exp(-(((pixels - centres[..., None]) / 0.2) ** 2)), axis=1)
        light = 0.3 + 0.7 * tf.cast(tf.gather(clip["playing"], times), tf.float32)
        blob = (light[:, None] * rows)[:, :, None, None] * columns[:, None, :, None]
        grain = tf.random.stateless_uniform((frames, size, size, 1), [clip["noise"], first], 0, 0.2)
        return tf.saturate_cast(255 * (blob * clip["colour"] + grain), tf.uint8)

    def sound(self, clip: Any, first: tf.Tensor) -> tf.Tensor:
        samples = self.params.samples
        frames = (np.arange(samples) / self.params.samples_per_frame).astype(np.int32)
        times = tf.cast(self.first_sample(first) + tf.range(samples), tf.float32)
        angles = 2 * np.pi * clip["pitch"] * tf.constant([[1.0], [2.0], [3.0]]) * times
        tone = tf.linalg.matvec(tf.sin(angles), clip["harmonics"], transpose_a=True)
        tone *= tf.cast(tf.gather(clip["playing"], first + frames), tf.float32)
        hiss = tf.random.stateless_uniform((samples, 2), [clip["noise"], -1 - first], -0.01, 0.01)
        return tone[:, None] * clip["gains"] + hiss


def _notes(rng: np.random.Generator, count: int, length: int) -> np.ndarray:
    """For each clip and frame, whether a note is playing."""
    playing = np.empty((count, length), bool)
    now, left = rng.random(count) < 0.5, rng.integers(_NOTE[1], size=count)
    for frame in range(length):
        now ^= left == 0
        notes, rests = (rng.integers(*span, count, endpoint=True) for span in (_NOTE, _REST))
        left = np.where(left == 0, np.where(now, notes, rests), left) - 1
        playing[:, frame] = now
    return playing
