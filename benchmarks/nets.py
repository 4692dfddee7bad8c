"""The benchmarks' models, as tasks. The peers train these very objects."""

from typing import Any

import keras
import numpy as np
from keras import layers

from ringleader.trainer import Data
from ringleader.trainer.tasks.classify import Classify


class Cnn(Classify):
    """The quickstart: 0.2 M weights."""


class Normed(Classify):
    """A CNN of 0.2 M weights with batch norm and dropout, whose state a rescue has to keep."""

    def build(self) -> None:
        body: list[Any] = []
        for width in (16, 32):
            body += [layers.Conv2D(width, 3, padding="same"), layers.MaxPool2D()]
            body += [layers.BatchNormalization(), layers.ReLU()]
        head = [layers.Flatten(), layers.Dense(128, activation="relu"), layers.Dropout(0.3)]
        self.model = _classifier([*body, *head])


class Mlp(Classify):
    """4 M weights."""

    def build(self) -> None:
        hidden = [layers.Dense(width, activation="relu") for width in (1024, 1024, 1024, 1024)]
        self.model = _classifier([layers.Flatten(), *hidden])


class Deep(Classify):
    """Many small tensors: 40 convolutions of 16 channels in residual pairs."""

    def build(self) -> None:
        image = keras.Input((28, 28, 1))
        x = layers.Conv2D(16, 4, strides=4)(layers.Rescaling(1 / 255)(image))
        for _ in range(20):
            inner = layers.Conv2D(16, 3, padding="same", activation="relu")(x)
            x = x + layers.Conv2D(16, 3, padding="same", kernel_initializer="zeros")(inner)
        self.model = keras.Model(image, layers.Dense(10)(layers.Flatten()(x)))


class Transformer(Classify):
    """0.8 M weights: four blocks of width 128 over an image's 16 patches."""

    def build(self) -> None:
        image = keras.Input((28, 28, 1))
        patches = layers.Conv2D(128, 7, strides=7)(layers.Rescaling(1 / 255)(image))
        x = _Positions()(layers.Reshape((16, 128))(patches))
        for _ in range(4):
            normed = layers.LayerNormalization()(x)
            x = x + layers.MultiHeadAttention(4, 32)(normed, normed)
            wide = layers.Dense(512, activation="relu")(layers.LayerNormalization()(x))
            x = x + layers.Dense(128)(wide)
        pooled = layers.GlobalAveragePooling1D()(layers.LayerNormalization()(x))
        self.model = keras.Model(image, layers.Dense(10)(pooled))


class _Positions(layers.Layer):
    def build(self, shape: tuple[int, ...]) -> None:
        self.table = self.add_weight(shape[1:], initializer="zeros")

    def call(self, tokens: Any) -> Any:
        return tokens + self.table


class Wide(Classify):
    """Eight layers of 1 MB each, whose gradients can travel one after another."""

    def build(self) -> None:
        hidden = [layers.Dense(512, activation="relu") for _ in range(8)]
        self.model = _classifier([layers.Flatten(), *hidden])


class ResNet50(Classify):
    """On synthetic images that lie in the host's memory."""

    def build(self) -> None:
        self.model = keras.applications.ResNet50(weights=None, classifier_activation=None)
        self.model = keras.Sequential([self.model, layers.Identity(dtype="float32")])

    def data(self, split: str) -> Data | None:
        return Data.from_arrays(self.arrays()) if split == "train" else None

    @staticmethod
    def arrays() -> dict[str, np.ndarray]:
        random = np.random.default_rng(0)
        images = random.integers(256, size=(2048, 224, 224, 3), dtype=np.uint8)
        return {"image": images, "label": random.integers(1000, size=len(images))}


def _classifier(body: list[Any]) -> keras.Model:
    start = [keras.Input((28, 28, 1)), layers.Rescaling(1 / 255)]
    return keras.Sequential([*start, *body, layers.Dense(10)])
