"""The optical-flow task. An example is two uint8 frames and their flow, NaN where unknown."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import tensorflow as tf
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from ringleader.trainer import Data, Output, Task, UsageError
from ringleader.trainer.tasks.flow import folders, motion
from ringleader.trainer.tasks.flow.augmentation import random_view
from ringleader.trainer.tasks.flow.colours import colour_wheel
from ringleader.trainer.tasks.flow.flo import write_flo
from ringleader.trainer.tasks.flow.matching import extent, pad_to, warp
from ringleader.trainer.tasks.flow.network import NetworkParams, PWCNet
from ringleader.trainer.tasks.photographs import photographs

_MOVING_CROPS = {"train": 16_000, "validation": 500, "test": 2000}
_SINTEL_SPLITS = {f"sintel-{name}": name for name in folders.SINTEL_PASSES}


class Flow(Task):
    """PWC-Net, after Sun, Yang, Liu and Kautz (2018). Frames of any size are padded.

    Data:
        FlyingChairs: `paths.data` has data/NNNNN_img1.ppm, _img2.ppm and _flow.flo, and
            FlyingChairs_train_val.txt beside data/.
        Sintel: training/{clean,final}/SCENE/frame_NNNN.png and training/flow/SCENE/frame_NNNN.flo.
            Fine-tuning reads both passes from `paths.data`, and validates on the 1st, 9th and 17th
            scene. The splits `sintel-clean` and `sintel-final` have every scene of `paths.sintel`.
        The split `frames`: PNG, PPM or JPEG images in any sub-folders of `paths.frames`. Each is
            paired with the next in its folder, and 9.png comes before 10.png.

    `epe` is the mean end-point error in pixels, and `zero_flow_epe` that of predicting no motion.
    Unknown flow (NaN, or above 1e9) counts in neither, nor in the loss. `predict` writes a numbered
    .flo for each pair, and predictions.csv names each one's first frame. A .flo may have 2**27
    pixels.

    The picture `frames` has frame 1, frame 2, and frame 2 warped back by the estimate. `flows` has
    the true flow and the estimate: the hue is the direction, white is no motion, and black is
    unknown.

    Differences from tfoptflow: the robust power is taken for each example, not of the batch's mean.
    Weight decay leaves out the biases. The flow's upsamplers start as bilinear doubling. Sintel is
    split by scene, so that none is in both splits. FlyingThings3D and KITTI are not read.
    `normalize`, which the small config turns on, is an addition.
    """

    class Params(NetworkParams):
        """Hyperparameters, besides those of `NetworkParams`.

        Attributes:
            loss: `robust` is (L1 + 0.01) ** 0.4 at each level.
            level_weights: Of each level's loss, coarsest first.
            dataset: `photographs` are scikit-image's, under synthetic affine motion.
            crop: Height and width in training.
            augment: Each half of the time: two flips, and a shift of frame 2 and a zoom, both of up
                to 5%.
            workers: Processes that read files, for each rank.
        """

        loss: Literal["multiscale", "robust"] = "multiscale"
        level_weights: list[NonNegativeFloat] = Field([0.32, 0.08, 0.02, 0.01, 0.005])
        dataset: Literal["chairs", "sintel", "photographs"] = "chairs"
        crop: tuple[PositiveInt, PositiveInt] = (384, 448)
        augment: bool = True
        workers: NonNegativeInt = 0

        @model_validator(mode="after")
        def _fits_together(self) -> Self:
            top, finest = len(self.channels), self.finest_level
            if finest > top:
                raise ValueError(f"channels gives {top} levels, so finest_level is at most {top}")
            if len(self.level_weights) != top - finest + 1:
                raise ValueError(f"level_weights needs one for each of levels {top} to {finest}")
            if self.residual and not self.context:
                raise ValueError("residual needs a context network; set it to false")
            return self

    def build(self) -> None:
        self.model = PWCNet(**self.params.model_dump(include=set(NetworkParams.model_fields)))

    def data(self, split: str) -> Data | None:
        p = self.params
        if p.dataset == "photographs" and split in _MOVING_CROPS:
            data = motion.moving(photographs(split), _MOVING_CROPS[split], p.crop)
            if not p.augment:
                return data
        elif pairs := self._pairs(split):
            read = partial(folders.read_pair, pairs)
            data = Data.from_index(len(pairs), read, varying=True, workers=p.workers)
        else:
            return None
        view = partial(random_view, crop=p.crop, augment=p.augment)
        return data.map(view) if split == "train" else data

    def loss(self, batch: Any, training: bool) -> Output:
        if "flow" not in batch:
            raise UsageError("paths.frames has no true flow to score against; use predict")
        flow, levels = self._estimate(batch)
        truth, known = _split_unknown(batch["flow"])
        pixels = _total(known)
        return Output(
            self._level_losses(levels, truth, known),
            {
                "epe": (_total(known * tf.norm(flow - truth, axis=3, keepdims=True)), pixels),
                "zero_flow_epe": (_total(tf.norm(truth, axis=3, keepdims=True)), pixels),
            },
        )

    def pictures(self, batch: Any) -> dict[str, tf.Tensor]:
        first, second = _frames(batch)
        flow, truth = self._estimate(batch)[0], batch["flow"]
        speeds = tf.norm(_split_unknown(truth)[0], axis=3, keepdims=True)
        fastest = tf.reduce_max(speeds, axis=(1, 2), keepdims=True)
        return {
            "frames": tf.concat([first, second, warp(second, flow)], axis=2),
            "flows": colour_wheel(tf.concat([truth, flow], axis=2), tf.maximum(fastest, 1.0)),
        }

    def predict(self, batch: Any) -> dict[str, tf.Tensor]:
        named = {"file": batch["file"]} if "file" in batch else {}
        return {"flow": self._estimate(batch)[0], **named}

    def save_prediction(self, prediction: Any, path: Path) -> None:
        write_flo(path.with_suffix(".flo"), prediction["flow"])

    def _pairs(self, split: str) -> list[folders.Pair]:
        if split == "frames":
            return folders.consecutive(self.paths["frames"])
        if split in _SINTEL_SPLITS:
            return folders.sintel(self.paths["sintel"], [_SINTEL_SPLITS[split]])
        if split not in ("train", "validation"):
            return []
        if self.params.dataset == "sintel":
            return folders.sintel(self.paths["data"], folders.SINTEL_PASSES, split == "validation")
        return folders.chairs(self.paths["data"], split == "validation")

    def _estimate(self, batch: Any) -> Any:
        return self.model(_frames(batch))

    def _level_losses(
        self, levels: Sequence[tf.Tensor], truth: tf.Tensor, known: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        top = len(self.params.channels)
        both = pad_to(tf.concat([truth, known], axis=3), 2**top)  # so the padding is unknown
        terms = {}
        for number, (flow, weight) in enumerate(
            zip(levels, self.params.level_weights, strict=True)
        ):
            level = top - number
            sums, share = tf.split(tf.image.resize(both, extent(flow)), [2, 1], axis=3)
            error = flow - tf.math.divide_no_nan(sums, share) / 2**level
            if self.params.loss == "robust":
                value = (_total(share * tf.abs(error)) + 0.01) ** 0.4
            else:
                squares = tf.reduce_sum(tf.square(error), axis=3, keepdims=True)
                value = _total(share * tf.sqrt(squares + 1e-9))
            terms[f"level_{level}"] = weight * value
        return terms


def _frames(batch: Any) -> list[tf.Tensor]:
    # Of a reader whose items vary in size, tracing does not even know the number of channels.
    frames = [tf.ensure_shape(batch[name], (None, None, None, 3)) for name in ("first", "second")]
    return [tf.cast(frame, tf.float32) / 255 for frame in frames]


def _split_unknown(flow: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The flow with zeros where it is unknown, and a mask that is 1 where it is known."""
    known = tf.reduce_all(tf.math.is_finite(flow), axis=3, keepdims=True)
    return tf.where(known, flow, 0.0), tf.cast(known, tf.float32)


def _total(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(values, axis=(1, 2, 3))
