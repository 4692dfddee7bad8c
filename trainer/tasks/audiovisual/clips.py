"""The settings that the three tasks share, and what they need of a store of clips."""

from abc import ABC, abstractmethod
from typing import Any

import tensorflow as tf
from pydantic import Field, PositiveInt

from ringleader.trainer import Data, Task

# Its clips need no label, and are not mixed with others.
PREDICT_SPLIT = "predict"


class ClipParams(Task.Params):
    """Hyperparameters of all three tasks. `width` and `shallow` must be those of `init_from`.

    Attributes:
        frames: The window's length.
        size: The side to which the crop is scaled.
        fps: Of the records; nothing is resampled.
        sample_rate: Of the records.
        width: Channels of the first layers; all others scale with it.
        shallow: One convolution for each strided residual block, and none for the others.
        bn_momentum: Lower it for runs of less than tens of thousands of steps.
        synthetic: Train on so many generated clips, in place of `paths.data`.
    """

    frames: PositiveInt = 125
    size: PositiveInt = 224
    fps: float = Field(29.97, gt=0, le=1000)
    sample_rate: int = Field(21000, ge=1000)
    width: int = Field(64, ge=2, multiple_of=2)
    shallow: bool = False
    bn_momentum: float = Field(0.9997, ge=0, lt=1)
    synthetic: int | None = Field(None, ge=2, le=1_000_000)

    @property
    def samples_per_frame(self) -> float:
        return self.sample_rate / self.fps

    @property
    def samples(self) -> int:
        return int(self.frames * self.samples_per_frame)


class Clips(ABC):
    """Recordings that are longer than a network's window. Only the window is ever decoded.

    A clip is a dict with at least its "length" in frames and its "label", or -1.
    """

    def __init__(self, params: ClipParams, needed: int) -> None:
        """`needed` is the number of frames that a clip must have."""
        self.params = params
        self.needed = needed

    @abstractmethod
    def data(self, split: str) -> Data | None: ...

    @abstractmethod
    def video(self, clip: Any, first: tf.Tensor, seed: tf.Tensor | None) -> tf.Tensor:
        """uint8 (frames, size, size, 3) from the frame `first` on; a `seed` augments it."""

    @abstractmethod
    def sound(self, clip: Any, first: tf.Tensor) -> tf.Tensor:
        """(samples, 2) from -1 to 1, from the frame `first` on."""

    def start(self, clip: Any, seed: tf.Tensor | None) -> tf.Tensor:
        """A window's first frame: at random, or with no `seed` that of the middle one."""
        slack = clip["length"] - self.params.frames
        return slack // 2 if seed is None else draw([], seed, slack)

    def first_sample(self, frame: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.cast(frame, tf.float64) * self.params.samples_per_frame, tf.int32)


def draw(shape: list[int], seed: tf.Tensor, most: Any) -> tf.Tensor:
    """Whole numbers from 0 to `most`, inclusive."""
    return tf.random.stateless_uniform(shape, seed, 0, most + 1, tf.int32)


def seeds(seed: tf.Tensor, count: int, wanted: bool) -> list[tf.Tensor | None]:
    return list(tf.unstack(tf.random.split(seed, count))) if wanted else [None] * count


def checked(value: tf.Tensor, condition: tf.Tensor, message: str, *details: Any) -> tf.Tensor:
    """`value`, which nothing can use unless `condition` holds. Details fill the message's {}."""
    text = tf.strings.format(message, details) if details else message
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[text])]):
        return tf.identity(value)
