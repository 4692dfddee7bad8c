"""The weights in one of Ringleader's own checkpoints, whose run may still be training."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from ringleader.cluster.run import checkpoints
from ringleader.cluster.run.checkpoint_choice import choose_step
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.json_record import DamagedRecord
from ringleader.cluster.run.records import TENSORS
from ringleader.configs.errors import UsageError
from ringleader.configs.schema import Validate
from ringleader.trainer.checkpoint.formats.source import WeightSource
from ringleader.trainer.checkpoint.snapshot import AVERAGE, MODEL


class CheckpointRemoved(UsageError):
    """The run's retention took a checkpoint away before it could be opened."""


class CheckpointReader(WeightSource):
    """Once open, it stays readable even if the run removes it."""

    step: int

    def __init__(self, path: Path, averaged: bool = True) -> None:
        """With `averaged`, a weight that has a moving average is read as that."""
        try:
            self.manifest = checkpoints.verify(path)
            opened: Any = safe_open(path / TENSORS, "numpy")
        except (DamagedRecord, OSError):
            if os.path.lexists(path):
                raise
            raise CheckpointRemoved(f"{path} has just been removed by its run") from None
        self._file = opened
        self.title, self.step = str(path), self.manifest.step
        self.keys = {
            key: tuple(self._file.get_slice(key).get_shape()) for key in self._file.offset_keys()
        }
        self.shapes = {
            key.removeprefix(MODEL): shape
            for key, shape in self.keys.items()
            if key.startswith(MODEL)
        }
        self.averaged = averaged and any(key.startswith(AVERAGE) for key in self.keys)

    @classmethod
    def of_run(
        cls,
        folder: RunFolder,
        rule: Validate,
        choice: str,
        or_earlier: bool = False,
        averaged: bool = True,
    ) -> "CheckpointReader":
        while True:
            step = choose_step(folder, rule, choice, or_earlier)
            with suppress(CheckpointRemoved):  # a newer or better one has taken its place
                return cls(folder.checkpoint(step), averaged)

    def read(self, name: str) -> np.ndarray:
        averaged = self.averaged and AVERAGE + name in self.keys
        return self.tensor((AVERAGE if averaged else MODEL) + name)

    def tensor(self, key: str) -> np.ndarray:
        array: np.ndarray = self._file.get_tensor(key)
        return array

    def close(self) -> None:
        self._file.__exit__(None, None, None)
