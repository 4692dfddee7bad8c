"""Will this grasp hold? Touch and vision towers, after Calandra et al. (2017), with its own reader.

`paths.data` is a folder of HDF5 files, one for each attempt. Each has groups `step_0`, `step_1`,
... with a `timestamp` and the images named below, and at the top `object_name`, `is_gripping`,
`time_pre_grasping` and `time_at_grasping`.
"""

from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

import h5py
import keras
import numpy as np
import tensorflow as tf
from PIL import Image
from pydantic import Field, PositiveInt

from ringleader.trainer import Data, Output, Task, UsageError, auc

SENSORS = {"left": "GelSightA_image", "right": "GelSightB_image", "camera": "color_image_KinectA"}
MOMENTS = ("time_pre_grasping", "time_at_grasping")


class Grasp(Task):
    class Params(Task.Params):
        tower: Literal["resnet50", "small"] = "resnet50"
        weights: Literal["imagenet"] | None = "imagenet"  # of the ResNets; Keras downloads them
        size: int = Field(224, ge=32)
        hidden: PositiveInt = 4096
        workers: int = Field(4, ge=0)  # reading processes for each rank

    def build(self) -> None:
        self.touch, self.vision = self.tower(), self.tower()
        self.head = keras.Sequential(
            [
                keras.layers.Dense(self.params.hidden, activation="relu"),
                keras.layers.Dropout(0.5),
                keras.layers.Dense(2, dtype="float32"),
            ]
        )

    def tower(self) -> keras.Model:
        shape = (self.params.size, self.params.size, 3)
        if self.params.tower == "resnet50":  # the second version's weights take -1 to 1
            return keras.applications.ResNet50V2(
                include_top=False, weights=self.params.weights, input_shape=shape, pooling="avg"
            )
        convolutions = [keras.layers.Conv2D(n, 3, 2, activation="relu") for n in (8, 16)]
        return keras.Sequential(
            [keras.Input(shape), *convolutions, keras.layers.GlobalMaxPooling2D()]
        )

    def data(self, split: str) -> Data | None:
        if split not in ("train", "validation"):
            return None
        files = choose_files(self.paths["data"], split)
        read = partial(read_attempt, files, self.params.size, split == "train")
        return Data.from_index(len(files), read, workers=self.params.workers)

    def loss(self, batch: dict[str, tf.Tensor], training: bool) -> Output:
        logits, held = self.logits(batch, training), batch["held"]
        return Output(
            loss=tf.nn.sparse_softmax_cross_entropy_with_logits(held, logits),
            metrics={
                "accuracy": tf.argmax(logits, axis=1) == held,
                "auc": auc(held, logits[:, 1] - logits[:, 0]),
            },
        )

    def logits(self, batch: dict[str, tf.Tensor], training: bool) -> tf.Tensor:
        left, right, camera = (tf.cast(batch[name], tf.float32) / 127.5 - 1 for name in SENSORS)
        # Each tower sees both of its images in one batch, so batch norm treats them alike.
        changes = tf.concat([gel[:, 1] - gel[:, 0] for gel in (left, right)], axis=0)
        felt = self.touch(changes, training=training)
        seen = self.vision(tf.concat([camera[:, 0], camera[:, 1]], axis=0), training=training)
        features = tf.concat([*tf.split(felt, 2), *tf.split(seen, 2)], axis=1)
        return self.head(features, training=training)

    def predict(self, batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return {"holds": tf.nn.softmax(self.logits(batch, False))[:, 1]}

    def pictures(self, batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """A column for each sensor: before the grasp, and below that during it."""
        pairs = [tf.concat(tf.unstack(batch[name], axis=1), axis=1) for name in SENSORS]
        return {"attempt": tf.concat(pairs, axis=2)}


@cache
def survey(folder: Path) -> dict[Path, tuple[str, bool]]:
    """The object and the outcome of every attempt."""
    found = {}
    for path in sorted(folder.rglob("[!.]*")):
        if path.suffix.lower() in (".h5", ".hdf5"):
            try:
                with h5py.File(path) as file:
                    name, held = (np.ravel(file[key])[0] for key in ("object_name", "is_gripping"))
            except (OSError, KeyError) as error:
                raise UsageError(f"{path} is not a grasp recording: {error}") from None
            found[path] = str(name), bool(held)
    if not found:
        raise UsageError(f"paths.data: there are no .h5 or .hdf5 files in {folder}")
    return found


def choose_files(folder: Path, split: str) -> list[Path]:
    """A quarter of the objects is for validation. The rarer outcome repeats to even them out."""
    attempts = survey(folder)
    objects = np.random.default_rng(0).permutation(sorted({name for name, _ in attempts.values()}))
    held_out = set(objects[::4])
    outcomes: tuple[list[Path], list[Path]] = [], []
    for path, (name, held) in attempts.items():
        if (name in held_out) == (split == "validation"):
            outcomes[held].append(path)
    if not all(outcomes):
        raise UsageError(f"the {split} objects in {folder} need both failed and successful grasps")
    most = max(map(len, outcomes))
    return [files[number % len(files)] for number in range(most) for files in outcomes]


def read_attempt(
    files: list[Path], size: int, augment: bool, index: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Each sensor's images from before and during the grasp, as (2, size, size, 3)."""
    try:
        with h5py.File(files[index]) as file:
            steps = [file[name] for name in file if name.startswith("step_")]
            times = np.array([np.ravel(step["timestamp"])[0] for step in steps])
            nearest = [steps[np.abs(times - file[moment][()]).argmin()] for moment in MOMENTS]
            frames = {name: [step[key][()] for step in nearest] for name, key in SENSORS.items()}
            held = np.int64(np.ravel(file["is_gripping"])[0])
    except (OSError, KeyError, ValueError) as error:
        raise UsageError(f"{files[index]} is not a grasp recording: {error}") from None
    frames["camera"] = [frame[..., ::-1] for frame in frames["camera"]]  # recorded blue first
    return {"held": held} | {
        name: crop(pair, size, rng if augment else None) for name, pair in frames.items()
    }


def crop(frames: list[np.ndarray], size: int, rng: np.random.Generator | None) -> np.ndarray:
    """The same part of each frame, or their difference would be meaningless."""
    side = size * 8 // 7
    scaled = np.stack([Image.fromarray(frame).resize((side, side)) for frame in frames])
    top, left = rng.integers(side - size + 1, size=2) if rng else [(side - size) // 2] * 2
    part = scaled[:, top : top + size, left : left + size]
    return part[:, :, ::-1] if rng and rng.random() < 0.5 else part
