"""The compression task: a distortion, and a rate that is held to a target."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import tensorflow as tf
from PIL import Image
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from ringleader.trainer import Data, Objective, Output, Task, WholeSet
from ringleader.trainer.tasks.compress.autoencoder import (
    STRIDE,
    Architecture,
    Quantiser,
    importance_mask,
    normalise,
    to_pixels,
)
from ringleader.trainer.tasks.compress.context import ContextModel
from ringleader.trainer.tasks.compress.curves import METRICS, Codec, gains, read_curves
from ringleader.trainer.tasks.compress.similarity import ms_ssim
from ringleader.trainer.tasks.image_files import psnr, unlabelled

_VOLUME = [1, 2, 3]


@dataclass(frozen=True)
class Coded:
    original: tf.Tensor  # floats from 0 to 255, as is the output
    output: tf.Tensor
    importance: tf.Tensor
    latent: tf.Tensor
    entropy: tf.Tensor  # bits for each symbol, with masked ones at half weight
    bpp: tf.Tensor


class Compress(Task):
    """Learned image compression, after Mentzer et al. (CVPR 2018).

    An autoencoder's latent is masked by an importance map and rounded to learned centres. A masked
    3-D context model, on an optimizer of its own, prices each symbol in bits. Training takes random
    crops, and evaluation whole images.

    It scores `bpp`, `psnr` and `ms_ssim`, whose window shrinks for small images. It draws `input`,
    `output` and `heatmap`, with histograms of the `centres` and the `latent`. `predict` writes each
    decoded image as a PNG, and its bpp in predictions.csv.

    `<codec>_psnr_gain` and `<codec>_ms_ssim_gain` say how far the split's mean score lies above a
    codec's mean curve, at the split's mean bpp. Curves span 0.1 to 1.4 bpp, where more than 99% of
    the images reach; elsewhere the gain is NaN. For a codec that `codecs` does not offer,
    `paths.<split>_curves` names a folder, or a folder of folders, called after the codec. It has an
    <image>_out.csv for each image, with no header and the columns quality, bpp, SSIM, MS-SSIM and
    PSNR.

    Differences from the original: the hinge on the rate applies to each image and not to the
    batch's mean, so the mean settles below the target. The context model's logits have no ReLU. The
    rate is the model's estimate, and no bit stream is written. The six epochs of the shipped config
    are this project's choice.
    """

    class Params(Task.Params):
        """Hyperparameters.

        Attributes:
            channels: Of the latent, which has an eighth of the image's height and width.
            centres: The values to which the latent is rounded.
            target_entropy: Bits for each symbol. The nominal bpp is `channels` times this over 64.
            rate_weight: Of the entropy above the target.
            distortion: 5000 * (1 - MS-SSIM), the MSE of pixels from 0 to 255, or 100 - PSNR.
            width: The trunk's channels.
            groups: The trunk's groups of residual units.
            units: Residual units in each group.
            context_width: The context model's channels.
            weight_decay: Of the autoencoder's kernels alone.
            crop: The side of a training crop.
            codecs: To compare with. Pillow measures them, JPEG with full chroma and without its
                header.
            samples: For a split without a path, use eleven photographs from scikit-image: seven to
                train on, turned and with their colours swapped, two to validate and two to test.
        """

        channels: PositiveInt = 32
        centres: int = Field(6, ge=2)
        target_entropy: NonNegativeFloat = 0.4
        rate_weight: NonNegativeFloat = 500
        distortion: Literal["ms_ssim", "mse", "psnr"] = "ms_ssim"
        width: int = Field(128, ge=2)
        groups: NonNegativeInt = 5
        units: PositiveInt = 3
        context_width: PositiveInt = 24
        weight_decay: NonNegativeFloat = 0.005
        crop: PositiveInt = 160
        codecs: list[Literal["jpeg", "webp"]] = Field([])
        samples: bool = False

    def build(self) -> None:
        p = self.params
        architecture = Architecture(p.width, p.groups, p.units, p.channels, p.weight_decay)
        self.encoder = architecture.encoder()
        self.quantiser = Quantiser(p.centres)
        self.decoder = architecture.decoder()
        self.context = ContextModel(p.context_width, p.centres)
        self.codecs = {name: Codec(name) for name in p.codecs}

    def objectives(self) -> dict[str, Objective]:
        return {
            "autoencoder": Objective(variables=[self.encoder, self.quantiser, self.decoder]),
            "context": Objective(variables=[self.context]),
        }

    def data(self, split: str) -> Data | None:
        params = self.params
        images = unlabelled(self.paths, split, params.crop, flip=True, samples=params.samples)
        if images is None or f"{split}_curves" not in self.paths:
            return images
        # They ride in the examples, because evaluate() is not told which split it scores.
        curves = read_curves(self.paths[f"{split}_curves"])
        return images.map(lambda example, _: example | {"curves": curves})

    def loss(self, batch: Any, training: bool) -> Output:
        coded = self._code(batch["image"], training)
        metrics = {"bpp": coded.bpp, "psnr": psnr(coded.original, coded.output, 255)}
        return Output(self._terms(coded), metrics | {"entropy": coded.entropy})

    def evaluate(self, batch: Any) -> Output:
        """Scores the whole pixel values that a file would hold."""
        coded = self._code(batch["image"], False)
        original, output = coded.original, tf.round(coded.output)
        scores = {"ms_ssim": ms_ssim(original, output), "psnr": psnr(original, output, 255)}
        curves = dict(batch.get("curves", {}))
        for name, codec in self.codecs.items():
            if name not in curves:
                curves[name] = codec.curves(batch["image"])
        stacked = tf.stack([scores[metric] for metric in METRICS], axis=1)
        against = {name: WholeSet(gains, coded.bpp, stacked, own) for name, own in curves.items()}
        metrics = {"bpp": coded.bpp, **scores, "entropy": coded.entropy, **against}
        return Output(self._terms(coded), metrics)

    def pictures(self, batch: Any) -> dict[str, tf.Tensor]:
        coded = self._code(batch["image"], False)
        heatmap = tf.repeat(tf.repeat(coded.importance, STRIDE, 1), STRIDE, 2)
        return {
            "input": batch["image"],
            "output": coded.output / 255,
            "heatmap": _cut_to(coded.original, heatmap),
        }

    def histograms(self, batch: Any) -> dict[str, tf.Tensor]:
        latent = self._code(batch["image"], False).latent
        return {"centres": tf.convert_to_tensor(self.quantiser.centres), "latent": latent}

    def predict(self, batch: Any) -> dict[str, tf.Tensor]:
        coded = self._code(batch["image"], False)
        return {"output": tf.cast(tf.round(coded.output), tf.uint8), "bpp": coded.bpp}

    def save_prediction(self, prediction: Any, path: Path) -> None:
        Image.fromarray(prediction["output"]).save(path.with_suffix(".png"))

    def _code(self, image: tf.Tensor, training: bool) -> Coded:
        original = tf.cast(image, tf.float32)
        encoded = self.encoder(normalise(_pad_to_stride(original)), training=training)
        importance = tf.sigmoid(encoded[..., :1])
        mask = importance_mask(importance, self.params.channels)
        latent, symbols = self.quantiser(mask * encoded[..., 1:])
        logits = self.context(latent, self.quantiser.centres[0])
        bits = tf.nn.sparse_softmax_cross_entropy_with_logits(symbols, logits) / math.log(2)
        pixels = tf.cast(tf.reduce_prod(tf.shape(image)[1:3]), tf.float32)
        return Coded(
            original,
            _cut_to(original, to_pixels(self.decoder(latent, training=training))),
            importance,
            latent,
            # The mask is the only way by which the rate reaches the encoder.
            entropy=tf.reduce_mean(bits * (1 + mask) / 2, _VOLUME),
            bpp=tf.reduce_sum(bits, _VOLUME) / pixels,
        )

    def _terms(self, coded: Coded) -> dict[str, tf.Tensor]:
        params = self.params
        if params.distortion == "ms_ssim":
            distortion = 5000 * (1 - ms_ssim(coded.original, coded.output))
        elif params.distortion == "psnr":
            distortion = 100 - psnr(coded.original, coded.output, 255)
        else:
            distortion = tf.reduce_mean(tf.square(coded.original - coded.output), _VOLUME)
        rate = params.rate_weight * tf.nn.relu(coded.entropy - params.target_entropy)
        return {"distortion": distortion, "rate": rate}


def _pad_to_stride(images: tf.Tensor) -> tf.Tensor:
    """Repeats the last row and column, which unlike a mirror works for the tiniest image too."""
    for axis in (1, 2):
        if images.shape[axis] is None or images.shape[axis] % STRIDE:
            size = tf.shape(images)[axis]
            places = tf.minimum(tf.range(size + -size % STRIDE), size - 1)
            images = tf.gather(images, places, axis=axis)
    return images


def _cut_to(original: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
    shape = tf.shape(original)
    return tf.ensure_shape(images[:, : shape[1], : shape[2]], original.shape[:3] + images.shape[3:])
