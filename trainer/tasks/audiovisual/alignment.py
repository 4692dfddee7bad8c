"""Is this sound in step with this video? It needs no labels, and trains the backbone."""

from functools import partial
from typing import Any

import tensorflow as tf
from pydantic import PositiveInt

from ringleader.trainer import Data, Output
from ringleader.trainer.tasks.audiovisual import drawing
from ringleader.trainer.tasks.audiovisual.backbone import make_backbone
from ringleader.trainer.tasks.audiovisual.base import ClipTask
from ringleader.trainer.tasks.audiovisual.clips import ClipParams, draw


class Alignment(ClipTask):
    """`predict` gives `aligned`, and its `activation` map. See also `ClipTask`.

    Differences from the original: aligned and shifted sound go through the network as one batch,
    not as two passes in random order. The first 30,000 steps on every fourth frame are left out.
    """

    class Params(ClipParams):
        """Those of `ClipParams`, and `min_shift`: the least shift of the sound, in frames."""

        min_shift: PositiveInt = 65

    def build(self) -> None:
        self.backbone = make_backbone(self.params)
        self.judge = self.head(1)

    def frames_needed(self) -> int:
        return int(self.params.frames + self.params.min_shift)

    def data(self, split: str) -> Data | None:
        clips = self.clips.data(split)
        return None if clips is None else clips.map(partial(self._example, split == "train"))

    def loss(self, batch: Any, training: bool) -> Output:
        # One pass for both, since the batch-norm statistics of either alone would tell its label.
        maps = self._activation(batch["video"], [batch["sound"], batch["shifted"]], training)
        aligned, shifted = tf.split(tf.reduce_mean(maps, axis=(1, 2, 3)), 2)
        margins = tf.stack([aligned, -shifted], axis=1)
        return Output(
            loss=tf.reduce_mean(tf.nn.softplus(-margins), axis=1),
            metrics={"accuracy": tf.reduce_mean(tf.cast(margins > 0, tf.float32), axis=1)},
        )

    def predict(self, batch: Any) -> dict[str, tf.Tensor]:
        maps = self._activation(batch["video"], [batch["sound"]], False)
        return {"aligned": tf.sigmoid(tf.reduce_mean(maps, axis=(1, 2, 3))), "activation": maps}

    def pictures(self, batch: Any) -> dict[str, tf.Tensor]:
        video, sounds = batch["video"], [batch["sound"], batch["shifted"]]
        maps = tf.split(self._activation(video, sounds, False), 2)
        beliefs = [tf.sigmoid(tf.reduce_mean(each, axis=(2, 3))) for each in maps]
        rows = [drawing.film(video), *map(drawing.waveform, sounds, beliefs)]
        return {
            "alignment": tf.concat(rows, axis=1),
            "activation": drawing.heat_map(video, tf.sigmoid(maps[0])),
        }

    def _activation(self, video: tf.Tensor, sounds: list[tf.Tensor], training: bool) -> tf.Tensor:
        """The logit at each time and place. The head is linear, so their mean is the clip's."""
        return self.judge(self.features(video, sounds, training).top)[..., 0]

    def _example(self, augment: bool, clip: Any, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        where, which, look = tf.unstack(tf.random.split(seed, 3))
        starts = tf.sort(draw([2], where, clip["length"] - self.frames_needed()))
        starts += (0, self.params.min_shift)
        # Either window is as likely to be the one shown, so the sound alone tells nothing.
        shown = draw([], which, 1)
        return {
            "video": self.clips.video(clip, starts[shown], look if augment else None),
            "sound": self.clips.sound(clip, starts[shown]),
            "shifted": self.clips.sound(clip, starts[1 - shown]),
        }
