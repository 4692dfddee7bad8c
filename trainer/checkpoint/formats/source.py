"""What every format of stored weights offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np


class WeightSource(ABC):
    title: str
    shapes: dict[str, tuple[int, ...]]  # of the model's weights, by the names that the format has
    step: int | None = None

    @abstractmethod
    def read(self, name: str) -> np.ndarray: ...

    def spellings(self, model: keras.Layer) -> Iterator[tuple[str, Any]]:
        """The names that this format would give a model's variables, were it saved alone."""
        return iter(())

    def close(self) -> None:  # noqa: B027
        """Let go of the file."""
