"""What the three tasks have in common: their clips, and the backbone's features."""

from functools import cached_property
from typing import NamedTuple

import keras
import tensorflow as tf

from ringleader.trainer import Task, UsageError
from ringleader.trainer.tasks.audiovisual.clips import Clips
from ringleader.trainer.tasks.audiovisual.records import RecordedClips
from ringleader.trainer.tasks.audiovisual.synthetic import Synthetic


class Features(NamedTuple):
    """Each is (examples, time, height, width, channels)."""

    video: tf.Tensor  # before the sound joins
    middle: tf.Tensor
    top: tf.Tensor


class ClipTask(Task):
    """A backbone that fuses video and stereo sound, after Owens and Efros (ECCV 2018).

    `paths.data` holds a folder of TFRecord files for each split (train/, validation/, test/), or a
    list of them (train.txt). Clips in predict/, for `predict --split predict`, need no label and
    are not mixed. A record has these fields:
        im, or im_0 and im_1: A JPEG of square frames, one below another. The published records have
            149, or twice 151, of 256 x 256.
        sound: Interleaved stereo int16.
        label: From 0; for actions only.
        num_frames: Optional. The frames after these are padding.

    Training takes a random window, a random 7/8 crop and a flip. Evaluation takes the middle, and
    for alignment a fixed random pair of windows.

    The shipped configs' global batches (three GPUs' worth) and gradient clipping, and all training
    settings for actions, are this project's choice. Sound is pooled to the video's length by an
    adaptive pool, where the original has a fractional one.
    """

    backbone: dict[str, keras.Model]

    def frames_needed(self) -> int:
        return int(self.params.frames)

    @cached_property
    def clips(self) -> Clips:
        if not self.params.synthetic:
            return RecordedClips(self.params, self.frames_needed(), self.paths["data"])
        if "data" in self.paths:
            raise UsageError(
                "params.synthetic generates the clips, so paths.data would not be read; set "
                "params.synthetic=null to train on your own"
            )
        return Synthetic(self.params, self.frames_needed())

    def features(self, video: tf.Tensor, sounds: list[tf.Tensor], training: bool) -> Features:
        """The rows for each of the `sounds` in turn. The video stream runs once for them all."""
        seen = self.backbone["video"](tf.cast(video, tf.float32), training=training)
        seen = tf.concat([seen] * len(sounds), axis=0)
        heard = self.backbone["audio"](tf.concat(sounds, axis=0), training=training)
        return Features(seen, *self.backbone["fusion"]([seen, heard], training=training))

    def head(self, outputs: int, dropout: float = 0) -> keras.Model:
        """A linear map of the top features, at one position or at many."""
        layers = [keras.layers.Dropout(dropout)] if dropout else []
        layers.append(keras.layers.Dense(outputs, dtype="float32", name="logits"))
        return keras.Sequential([keras.Input((None, None, None, 8 * self.params.width)), *layers])
