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
