"""Image classification: a small CNN or a keras.applications model, on Fashion-MNIST or files."""

from functools import cached_property
from typing import Any, Literal, Self

import keras
import numpy as np
import tensorflow as tf
from pydantic import Field, PositiveInt, field_validator, model_validator

from ringleader.trainer import (
    Data,
    DataError,
    Output,
    Task,
    UsageError,
    central_crop,
    decode_image,
    random_crop,
)
from ringleader.trainer.tasks import fashion_mnist
from ringleader.trainer.tasks.backbones import known_name, make_backbone
from ringleader.trainer.tasks.image_splits import locate, read_images

_MIDDLE = 224 / 256  # the part of the short side that is scored
_FASHION_HELD_OUT = 5000


class Classify(Task):
    """Scores `accuracy`, and `top_5_accuracy` for image files of more than five classes.

    Fashion-MNIST comes from the folder `paths.data`, or else Debian's dataset-fashion-mnist, or
    else a checksummed download into ~/.cache/ringleader.

    Image files need a folder for each class, or a list with labels; without labels they can only be
    predicted. For ImageNet's flat val/, put a val.txt beside it, with lines such as
    `val/ILSVRC2012_val_00000001.JPEG 65`. TensorFlow's ImageNet shards number their classes from 1,
    so they need `classes: 1001`.
    """

    class Params(Task.Params):
        """Hyperparameters.

        Attributes:
            dataset: Fashion-MNIST, or your own image files.
            classes: By default as many as the training data names. Needed for labels that are
                numbers, and to export without the data.
            size: Of the model's input. The small CNN takes Fashion-MNIST as it is.
            augment: Train on a random 8% to 100% of each image file, mirrored half of the time.
                Otherwise, and in evaluation, the middle 87.5% of the short side is used.
            antialias: False scales image files faster, in training and evaluation.
            white: For 16-bit and float images, the stored value of white, such as 4095 for 12 bits.
                The model then gets floats from 0 to 255. It applies to every file, so an 8-bit one
                among them comes out dark.
            held_out: Training images to validate on: Fashion-MNIST's last (by default 5,000), or a
                fixed random choice of files.
            backbone: A `keras.applications` model, such as ResNet50, in place of the small CNN. The
                model takes RGB from 0 to 255, and scales it as its family expects.
            pretrained: Start from Keras's ImageNet weights. Keras downloads them, unless
                `paths.weights` names a file of the model without its top.
            frozen: Train only the linear head.
            cache_features: With `frozen`, run the backbone once for each training and validation
                image, with no augmentation. The default SavedModel then takes features; export with
                `--format keras` or `--model model` for a model of images.
            channels: The small CNN has a 3 x 3 convolution and pooling for each.
            hidden: The width of the small CNN's dense layer.
            dropout: Before the head.
        """

        dataset: Literal["fashion_mnist", "images"] = "fashion_mnist"
        classes: int | None = Field(None, ge=2)
        size: int = Field(224, ge=16)
        augment: bool = True
        antialias: bool = True
        white: float | None = Field(None, gt=0)
        held_out: int | None = Field(None, ge=0)
        backbone: str | None = None
        pretrained: bool = False
        frozen: bool = False
        cache_features: bool = False
        channels: list[PositiveInt] = Field([16, 32], max_length=4)
        hidden: PositiveInt = 128
        dropout: float = Field(0.25, ge=0, lt=1)

        @field_validator("backbone")
        @classmethod
        def _keras_has_it(cls, name: str | None) -> str | None:
            return None if name is None else known_name(name)

        @model_validator(mode="after")
        def _agree(self) -> Self:
            if (self.pretrained or self.frozen) and not self.backbone:
                raise ValueError("pretrained and frozen need a backbone, such as ResNet50")
            if self.cache_features and not self.frozen:
                raise ValueError("cache_features needs frozen: true")
            return self

    def build(self) -> None:
        params = self.params
        if "weights" in self.paths and not params.pretrained:
            raise UsageError("paths.weights is read only with params.pretrained=true")
        if params.backbone:
            file = self.paths.get("weights")
            self.backbone = make_backbone(params.backbone, params.size, params.pretrained, file)
            self.backbone.trainable = not params.frozen
            layers = [keras.Input((params.size, params.size, 3)), self.backbone]
        else:
            layers = self._small_cnn()
        head = [
            keras.layers.Dropout(params.dropout),
            keras.layers.Dense(self._class_count, dtype="float32"),
        ]
        self.model = keras.Sequential(layers + head)

    def data(self, split: str) -> Data | None:
        data = self._files(split) if self.params.dataset == "images" else self._fashion(split)
        if data is None or not self.params.cache_features or split not in ("train", "validation"):
            return data

        def features(batch: Any) -> dict[str, tf.Tensor]:
            found = self.backbone(tf.cast(batch["image"], tf.float32), training=False)
            rest = {name: value for name, value in batch.items() if name != "image"}
            return rest | {"features": tf.cast(found, tf.float32)}

        return data.precompute(features, key=f"{self.params.backbone} at {self.params.size}")

    def loss(self, batch: Any, training: bool) -> Output:
        if "label" not in batch:
            raise DataError(
                "a split's images have no labels; put them in a folder for each class, list them "
                "with labels in a .txt or .csv, or leave the split out, as with 'test.splits=[]'"
            )
        logits = self._logits(batch, training)
        label = tf.cast(batch["label"], tf.int64)
        metrics = {"accuracy": tf.argmax(logits, axis=1) == label}
        if self.params.dataset == "images" and self._class_count > 5:
            metrics["top_5_accuracy"] = tf.math.in_top_k(label, logits, 5)
        return Output(tf.nn.sparse_softmax_cross_entropy_with_logits(label, logits), metrics)

    def predict(self, batch: Any) -> dict[str, tf.Tensor]:
        logits = self._logits(batch, False)
        return {"label": tf.argmax(logits, axis=1), "probabilities": tf.nn.softmax(logits)}

    def _logits(self, batch: Any, training: bool) -> tf.Tensor:
        if "features" in batch:
            dropout, dense = self.model.layers[-2:]
            return dense(dropout(batch["features"], training=training))
        return self.model(tf.cast(batch["image"], tf.float32), training=training)

    def _small_cnn(self) -> list[Any]:
        params = self.params
        shape = (params.size, params.size, 3) if params.dataset == "images" else (28, 28, 1)
        layers = [keras.Input(shape), keras.layers.Rescaling(1 / 255)]
        for channels in params.channels:
            layers.append(keras.layers.Conv2D(channels, 3, padding="same", activation="relu"))
            layers.append(keras.layers.MaxPooling2D())
        hidden = keras.layers.Dense(params.hidden, activation="relu")
        return [*layers, keras.layers.Flatten(), hidden]

    @cached_property
    def _class_count(self) -> int:
        if self.params.classes or self.params.dataset == "fashion_mnist":
            return int(self.params.classes or 10)
        if not (names := self._training_files.classes):
            raise DataError(
                "the training images have no class names; put them in a folder for each class, "
                "or give them numbers as labels and set params.classes"
            )
        return len(names)

    @cached_property
    def _training_files(self) -> Data:
        if (source := locate(self.paths, "train")) is None:
            raise UsageError(f"paths.data is {self.paths['data']}, which does not exist")
        return read_images(source)

    def _fashion(self, split: str) -> Data | None:
        params, folder = self.params, self.paths.get("data")
        if "train" in self.paths or (folder and (folder / "train").is_dir()):
            raise UsageError("classify reads Fashion-MNIST unless you set params.dataset=images")
        held_out = _FASHION_HELD_OUT if params.held_out is None else params.held_out
        if split not in ("train", "validation", "test") or (split == "validation" and not held_out):
            return None
        images, labels = fashion_mnist.load(split == "test", folder)
        part = slice(None) if split == "test" else _part(split, len(labels), held_out)
        data = Data.from_arrays({"image": images[part], "label": labels[part]})

        def enlarge(example: Any, seed: tf.Tensor) -> Any:
            image = tf.image.resize(example["image"], (params.size, params.size))
            return example | {"image": tf.image.grayscale_to_rgb(image)}

        return data.map(enlarge) if params.backbone else data

    def _files(self, split: str) -> Data | None:
        params = self.params
        if params.held_out and split in ("train", "validation"):
            data = self._training_files
            # Files come class by class, so the last ones would all be of one.
            order = np.random.default_rng(0).permutation(len(data))
            data = data.subset(np.sort(order[_part(split, len(data), params.held_out)]))
        elif split == "train":
            data = self._training_files
        elif source := locate(self.paths, split):
            data = read_images(source)
            if data.classes and ("data" in self.paths or "train" in self.paths):
                names = self._training_files.classes
                data = data if data.classes == names else read_images(source, names)
        else:
            return None
        random = split == "train" and params.augment and not params.cache_features

        def prepare(example: Any, seed: tf.Tensor) -> Any:
            if "label" in example:
                _check_label(example["label"], self._class_count)
            return example | {"image": self._decoded(example["image"], seed if random else None)}

        return data.map(prepare)

    def _decoded(self, encoded: tf.Tensor, seed: tf.Tensor | None) -> tf.Tensor:
        """With a seed: from 8% of the area to all of it, and mirrored half of the time."""
        params, crop, mirror = self.params, central_crop(_MIDDLE), False
        if seed is not None:
            where, which_way = tf.unstack(tf.random.split(seed))
            crop, mirror = random_crop(where), tf.random.stateless_uniform([], which_way) < 0.5
        dtype = "float32" if params.white else "uint8"
        image = decode_image(
            encoded, params.size, crop=crop, mirror=mirror, dtype=dtype, antialias=params.antialias
        )
        return image * (255 / params.white) if params.white else image


def _check_label(label: tf.Tensor, count: int) -> None:
    if label.shape.rank:
        raise DataError(
            f"classify takes one class for each image, but these have {label.shape[0]} numbers "
            "each; that needs a task of your own, with Data.from_images"
        )
    number = tf.cast(label, tf.int64)
    # A GPU would turn a label that is out of range into NaN, and name no file.
    fits = (number >= 0) & (number < count) & (tf.cast(number, label.dtype) == label)
    message = f"labels must be whole numbers from 0 to {count - 1}; see params.classes. This one is"
    tf.raw_ops.Assert(condition=fits, data=[message, label])  # tf.Assert adds a costly branch


def _part(split: str, count: int, held_out: int) -> slice:
    if held_out >= count:
        raise UsageError(f"params.held_out is {held_out}, but there are only {count} images")
    return slice(count - held_out) if split == "train" else slice(count - held_out, None)
