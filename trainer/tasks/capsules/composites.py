"""Examples made of two images: the multi-object test, and new classes to fine-tune on."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ringleader.trainer import Data, DataError, UsageError

Join = Callable[[np.ndarray, np.ndarray], np.ndarray]

TEST_IMAGES = 10_000
NUMBERS = range(10, 100)


def overlaid(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.asarray(np.minimum(one.astype(np.uint16) + other, 255), np.uint8)


def tiled(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Side by side, each at half its width."""
    both = np.concatenate([left, right], axis=1).astype(np.uint16)
    return ((both[:, 0::2] + both[:, 1::2]) // 2).astype(np.uint8)


def two_objects(images: np.ndarray, labels: np.ndarray, join: Join) -> Data:
    """Each image shows two different classes, and has both as `labels`."""
    members = _members(labels)
    classes = list(members)
    if len(classes) < 2:
        raise DataError("paths.data: the multi-object test needs test images of two classes")

    def read(index: int, rng: np.random.Generator) -> dict[str, Any]:
        pair = rng.choice(classes, 2, replace=False)
        one, other = (images[rng.choice(members[label])] for label in pair)
        return {"image": join(one, other), "labels": pair}

    return Data.from_index(TEST_IMAGES, read)


def numbers(images: np.ndarray, labels: np.ndarray, each: int) -> Data:
    """The numbers 10 to 99 as labels 0 to 89, written with the classes 0 to 9 as digits."""
    members = _members(labels)
    if absent := [digit for digit in range(10) if digit not in members]:
        raise UsageError(
            f"params.numbers needs the labels 0 to 9 in every split, but one has no {absent[0]}; "
            "check paths.data and params.held_out"
        )

    def read(index: int, rng: np.random.Generator) -> dict[str, Any]:
        label = index % len(NUMBERS)
        digits = (members[digit] for digit in divmod(NUMBERS[label], 10))
        left, right = (images[places[rng.integers(len(places))]] for places in digits)
        return {"image": tiled(left, right), "label": label}

    return Data.from_index(each * len(NUMBERS), read)


def _members(labels: np.ndarray) -> dict[int, np.ndarray]:
    return {int(label): np.flatnonzero(labels == label) for label in np.unique(labels)}
