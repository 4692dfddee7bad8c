"""Action classification, with a backbone that `init_from` takes from an alignment run."""

from functools import partial
from typing import Any

import keras
import tensorflow as tf
from pydantic import Field

from ringleader.trainer import Data, Output
from ringleader.trainer.tasks.audiovisual import drawing
from ringleader.trainer.tasks.audiovisual.backbone import make_backbone
from ringleader.trainer.tasks.audiovisual.base import ClipTask
from ringleader.trainer.tasks.audiovisual.clips import PREDICT_SPLIT, ClipParams, checked, seeds


class Action(ClipTask):
    """`predict` gives `label` and `probabilities`. See also `ClipTask`.

    To train only the new layers, pass `init_from.path=RUN init_from.freeze=backbone`.
    """

    class Params(ClipParams):
        """Those of `ClipParams`, and the head's `classes`, `dropout` and `label_smoothing`."""

        classes: int = Field(101, ge=2)
        dropout: float = Field(0.5, ge=0, lt=1)
        label_smoothing: float = Field(0, ge=0, lt=1)

    def build(self) -> None:
        self.backbone = make_backbone(self.params)
        self.classifier = self.head(self.params.classes, self.params.dropout)

    def data(self, split: str) -> Data | None:
        clips = self.clips.data(split)
        return None if clips is None else clips.map(partial(self._example, split))

    def loss(self, batch: Any, training: bool) -> Output:
        logits = tf.reduce_mean(self._activation(batch, training), axis=(1, 2, 3))
        loss = keras.losses.categorical_crossentropy(
            tf.one_hot(batch["label"], self.params.classes),
            logits,
            from_logits=True,
            label_smoothing=self.params.label_smoothing,
        )
        return Output(loss, {"accuracy": tf.equal(tf.argmax(logits, axis=1), batch["label"])})

    def predict(self, batch: Any) -> dict[str, tf.Tensor]:
        logits = tf.reduce_mean(self._activation(batch, False), axis=(1, 2, 3))
        return {"label": tf.argmax(logits, axis=1), "probabilities": tf.nn.softmax(logits)}

    def pictures(self, batch: Any) -> dict[str, tf.Tensor]:
        chances = tf.nn.softmax(tf.reduce_mean(self._activation(batch, False), axis=(2, 3)))
        belief = tf.gather(chances, batch["label"], axis=2, batch_dims=1)
        rows = [drawing.film(batch["video"]), drawing.waveform(batch["sound"], belief)]
        return {"action": tf.concat(rows, axis=1)}

    def _activation(self, batch: Any, training: bool) -> tf.Tensor:
        top = self.features(batch["video"], [batch["sound"]], training).top
        return self.classifier(top, training=training)

    def _example(self, split: str, clip: Any, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        when, look = seeds(seed, 2, wanted=split == "train")
        first, label, classes = self.clips.start(clip, when), clip["label"], self.params.classes
        if split != PREDICT_SPLIT:
            message = (
                f"params.classes allows labels from 0 to {classes - 1}, but this clip has {{}} "
                "(-1 means none)"
            )
            label = checked(label, (label >= 0) & (label < classes), message, label)
        video, sound = self.clips.video(clip, first, look), self.clips.sound(clip, first)
        return {"video": video, "sound": sound, "label": label}
