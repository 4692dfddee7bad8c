"""The capsule network's layers, data, losses and scores."""

from functools import partial
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from ringleader.trainer import Data, DataError, Output, Task, UsageError, WholeSet, f_scores
from ringleader.trainer.tasks import fashion_mnist
from ringleader.trainer.tasks.capsules import composites
from ringleader.trainer.tasks.capsules.routing import Routed, Squash, length

SIDE = 28
PRIMARY_SIZE = 8
_JOINS = {"overlaid": composites.overlaid, "tiled": composites.tiled}
_IMAGES_OF_EACH_NUMBER = {"train": 5000, "validation": 100, "test": 1000}


class Capsules(Task):
    """CapsNet, after Sabour, Frosst and Hinton (2017).

    It has two convolutions, class capsules found by dynamic routing, a margin loss, and a decoder
    that redraws the image from one capsule: 8,141,840 parameters at the default size, or 6,804,224
    without the decoder.

    `paths.data` holds train-images-idx3-ubyte, train-labels-idx1-ubyte and the two t10k- files,
    plain or gzipped, with images of 28 x 28. Without it, the task reads Fashion-MNIST.

    The multi-object splits `overlaid` (added and clipped) and `tiled` (side by side, at half width)
    each have 10,000 images of two different classes. A class counts as found when its capsule is
    longer than 0.5. `objects_precision`, `_recall`, `_f05`, `_f1` and `_f2` are means over the
    classes, and `accuracy` is the share of objects among the two longest capsules.

    For fine-tuning, set `new_classes`. `init_from` then loads the layers `convolution`, `primary`
    and `classes`, or those that you choose, as in `init_from={path: RUN, include: [convolution,
    primary], freeze: convolution}`.

    Differences from capsule-tf: its pickled arrays and CIFAR-10 are not read. Composite images are
    drawn as they are needed, so training sees new ones in every epoch. The added layer starts at a
    standard deviation of 0.1 and its votes are multiplied by `new_classes / classes`, which makes
    up for sharing ten inputs among 90 outputs.
    """

    class Params(Task.Params):
        """Hyperparameters.

        Attributes:
            channels: Of the first convolution.
            kernel: Of the two convolutions.
            strides: Of the two convolutions.
            primary: Primary capsules of 8 values at each position.
            classes: The number of class capsules.
            new_classes: Capsules in a further routed layer, which has a decoder of its own.
            capsule_size: Values in a class capsule.
            stddev: Of the class capsules' first weights.
            rounds: Of routing.
            decoder: Its hidden layers.
            reconstruction: The decoder's loss.
            reconstruction_weight: 0 leaves out the decoder and the pictures.
            top_k: Each gives a metric, such as `top_5`.
            held_out: The last training images, used for validation.
            numbers: Train on the numbers 10 to 99, tiled from two digits: 5,000 training, 100
                validation and 1,000 test images of each. It needs `new_classes: 90`. For classes of
                your own, leave it off and put their IDX files in `paths.data`.
        """

        channels: PositiveInt = 256
        kernel: PositiveInt = 9
        strides: tuple[PositiveInt, PositiveInt] = (1, 2)
        primary: PositiveInt = 32
        classes: PositiveInt = 10
        new_classes: NonNegativeInt = 0
        capsule_size: PositiveInt = 16
        stddev: PositiveFloat = 0.01
        rounds: PositiveInt = 3
        decoder: list[PositiveInt] = Field([512, 1024])
        reconstruction: Literal["mse", "cross_entropy"] = "mse"
        reconstruction_weight: float = Field(0.392, ge=0)
        top_k: list[PositiveInt] = Field([2, 5])
        held_out: NonNegativeInt = 5000
        numbers: bool = False

    def build(self) -> None:
        p, layers = self.params, keras.layers
        if (SIDE - p.kernel) // p.strides[0] + 1 < p.kernel:
            raise UsageError(
                f"two convolutions of params.kernel {p.kernel} and params.strides "
                f"{list(p.strides)} leave nothing of {SIDE} pixels; lower either"
            )
        convolution = partial(layers.Conv2D, kernel_size=p.kernel, activation="relu")
        routed = partial(Routed, size=p.capsule_size, rounds=p.rounds, dtype="float32")
        stack = [
            keras.Input((SIDE, SIDE, 1)),
            layers.Rescaling(1 / 255),
            convolution(p.channels, strides=p.strides[0], name="convolution"),
            convolution(p.primary * PRIMARY_SIZE, strides=p.strides[1], name="primary"),
            layers.Reshape((-1, PRIMARY_SIZE)),
            Squash(dtype="float32"),
            routed(p.classes, stddev=p.stddev, name="classes"),
        ]
        if p.new_classes:
            # A few inputs, each shared among many outputs, would start too short to learn.
            gain = p.new_classes / p.classes
            stack.append(routed(p.new_classes, stddev=0.1, gain=gain, name="new_classes"))
        self.model = keras.Sequential(stack)
        decoder = self._make_decoder() if p.reconstruction_weight else None
        # Under another name, so that init_from leaves the old classes' decoder behind.
        self.new_decoder: Any = decoder if p.new_classes else None
        self.decoder: Any = None if p.new_classes else decoder

    def data(self, split: str) -> Data | None:
        p = self.params
        if split not in ("train", "validation", "test", *_JOINS):
            return None
        if split == "validation" and not p.held_out:
            return None
        images, labels = self._stored(split)
        needed = len(composites.NUMBERS) if p.numbers else int(labels.max()) + 1
        if needed > self._classes:
            key = "new_classes" if p.new_classes or p.numbers else "classes"
            raise UsageError(
                f"the {split} data has {needed} classes and the model {self._classes}; "
                f"set params.{key}={needed}"
            )
        if split in _JOINS:
            return None if p.numbers else composites.two_objects(images, labels, _JOINS[split])
        if p.numbers:
            return composites.numbers(images, labels, _IMAGES_OF_EACH_NUMBER[split])
        return Data.from_arrays({"image": images, "label": labels})

    def loss(self, batch: Any, training: bool) -> Output:
        capsules = self._capsules(batch)
        lengths, label = length(capsules), tf.cast(batch["label"], tf.int32)
        terms = {"margin": margin_loss(lengths, tf.one_hot(label, self._classes))}
        if weight := self.params.reconstruction_weight:
            drawn, image = self._decode(capsules, label), _scaled(batch["image"])
            if self.params.reconstruction == "mse":
                errors = tf.square(drawn - image)
            else:
                errors = tf.nn.sigmoid_cross_entropy_with_logits(image, drawn)
            terms["reconstruction"] = weight * tf.reduce_mean(errors, axis=(1, 2, 3))
        # in_top_k counts a tie as a hit, so a network that had died would score 1.
        ranked = tf.argsort(lengths, direction="DESCENDING", stable=True) == label[:, None]
        metrics = {"accuracy": ranked[:, 0]}
        metrics |= {f"top_{k}": tf.reduce_any(ranked[:, :k], axis=1) for k in self.params.top_k}
        return Output(terms, metrics)

    def evaluate(self, batch: Any) -> Output:
        if "label" in batch:
            return self.loss(batch, False)
        lengths = length(self._capsules(batch))
        present = tf.reduce_sum(tf.one_hot(batch["labels"], self._classes), axis=1)
        longest = tf.gather(present, tf.math.top_k(lengths, 2).indices, batch_dims=1)
        return Output(
            {"margin": margin_loss(lengths, present)},
            {
                "accuracy": tf.reduce_mean(longest, axis=1),
                "objects": WholeSet(_object_scores, present > 0, lengths > 0.5),
            },
        )

    def pictures(self, batch: Any) -> dict[str, tf.Tensor]:
        """Each image, and beside it what the decoder draws from each object's longest capsule."""
        if not self.params.reconstruction_weight:
            return {}
        capsules = self._capsules(batch)
        chosen = tf.math.top_k(length(capsules), 1 if "label" in batch else 2).indices
        drawn = [self._decode(capsules, label) for label in tf.unstack(chosen, axis=1)]
        if self.params.reconstruction == "cross_entropy":
            drawn = [tf.sigmoid(logits) for logits in drawn]
        return {"reconstructions": tf.concat([_scaled(batch["image"]), *drawn], axis=2)}

    def predict(self, batch: Any) -> dict[str, tf.Tensor]:
        lengths = length(self._capsules(batch))
        return {"label": tf.argmax(lengths, axis=1), "lengths": lengths}

    @property
    def _classes(self) -> int:
        return int(self.params.new_classes or self.params.classes)

    def _stored(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        test, folder = split not in ("train", "validation"), self.paths.get("data")
        images, labels = fashion_mnist.load(test, folder)
        if not labels.size or labels.ndim != 1 or images.shape != (len(labels), SIDE, SIDE, 1):
            raise DataError(
                f"paths.data: expected one label for each image of {SIDE} x {SIDE}, but {folder} "
                f"has images of shape {images.shape[:-1]} and labels of shape {labels.shape}"
            )
        if test:
            return images, labels
        if (cut := len(labels) - self.params.held_out) <= 0:
            raise UsageError(f"params.held_out leaves none of {len(labels)} images to train on")
        part = slice(cut) if split == "train" else slice(cut, None)
        return images[part], labels[part]

    def _make_decoder(self) -> keras.Model:
        return keras.Sequential(
            [
                keras.Input((self.params.capsule_size,)),
                *(keras.layers.Dense(width, activation="relu") for width in self.params.decoder),
                keras.layers.Dense(SIDE * SIDE, dtype="float32"),
                keras.layers.Reshape((SIDE, SIDE, 1), dtype="float32"),
            ]
        )

    def _capsules(self, batch: Any) -> tf.Tensor:
        return self.model(tf.cast(batch["image"], tf.float32))

    def _decode(self, capsules: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        decoder = self.new_decoder if self.params.new_classes else self.decoder
        return decoder(tf.reduce_sum(capsules * tf.one_hot(label, self._classes)[..., None], 1))


def margin_loss(lengths: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
    too_short, too_long = tf.nn.relu(0.9 - lengths), tf.nn.relu(lengths - 0.1)
    return tf.reduce_sum(present * too_short**2 + 0.5 * (1 - present) * too_long**2, axis=1)


def _scaled(image: tf.Tensor) -> tf.Tensor:
    return tf.cast(image, tf.float32) / 255


def _object_scores(present: np.ndarray, found: np.ndarray) -> dict[str, float]:
    half, one, two = (f_scores(present, found, b).compute(present, found) for b in (0.5, 1, 2))
    rates = {name: one[name] for name in ("precision", "recall")}
    return rates | {"f05": half["f"], "f1": one["f"], "f2": two["f"]}
