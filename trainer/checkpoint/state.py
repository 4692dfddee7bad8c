"""State: every variable that a checkpoint holds, under a stable key."""

from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ringleader.configs.errors import ApiError
from ringleader.trainer.checkpoint.snapshot import MODEL
from ringleader.trainer.compat.keras_internals import raw


def checksum(variable: tf.Variable) -> tf.Tensor:
    """Its bytes as 64-bit words: their sum and sum of squares, exact in any order of additions."""
    flat = tf.reshape(variable, [-1])
    if flat.dtype.size < 8:
        each = 8 // flat.dtype.size
        if lacking := -flat.shape[0] % each:
            flat = tf.concat([flat, tf.zeros([lacking], flat.dtype)], 0)
        flat = tf.reshape(flat, [-1, each])
    words = tf.bitcast(flat, tf.int64)
    return tf.stack([tf.reduce_sum(words), tf.reduce_sum(words * words)])


class State:
    def __init__(self, weights: Mapping[str, Any]) -> None:
        self.variables: dict[str, tf.Variable] = {}
        # What all ranks compute alike. The rest, such as batch-norm statistics, is rank 0's.
        self.replicated: set[str] = set()
        self._keys: dict[int, str] = {}
        for key, weight in weights.items():
            self.add(MODEL + key, weight, replicated=weight.trainable)

    def add(self, key: str, variable: Any, replicated: bool = True) -> None:
        variable = raw(variable)
        if variable.dtype == tf.string or not variable.shape.is_fully_defined():
            raise ApiError(f"{key} cannot be saved: it must hold numbers, in a fixed shape")
        self.variables[key] = variable
        self._keys[id(variable)] = key
        if replicated:
            self.replicated.add(key)

    def add_optimizer(
        self, name: str, optimizer: keras.Optimizer, variables: list[Any], group: str = ""
    ) -> None:
        """Build the optimizer, and keep each of its slots under the key of the weight it serves.

        `group` tells its counters from those of the objective's other optimizers.
        """
        keys: dict[int, str] = {}
        make_slot = optimizer.add_variable_from_reference

        def make_named_slot(reference_variable: Any, name: str = "var", **options: Any) -> Any:
            slot = make_slot(reference_variable, name, **options)
            keys[id(slot)] = f"{self.key(reference_variable).removeprefix(MODEL)}/{name}"
            return slot

        if not optimizer.built:
            optimizer.add_variable_from_reference = make_named_slot
            try:
                optimizer.build(variables)
            finally:
                del optimizer.add_variable_from_reference
        for number, variable in enumerate(optimizer.variables):
            known = variable.name if variable.name in ("iteration", "learning_rate") else number
            counter = f"{known}@{group}" if group else known
            key = f"optimizer/{name}/{keys.get(id(variable), counter)}"
            self.add(f"{key}_{number}" if key in self.variables else key, variable)

    def key(self, variable: Any) -> str:
        if id(raw(variable)) not in self._keys:
            raise ApiError(
                f"the variable {variable.name} would not be saved: keep it, or the model that it "
                "belongs to, as an attribute of the task"
            )
        return self._keys[id(raw(variable))]

    def layout(self) -> dict[str, tuple[list[int], type]]:
        return {k: (v.shape.as_list(), v.dtype.as_numpy_dtype) for k, v in self.variables.items()}

    def shapes(self) -> dict[str, list[int]]:
        return {key: variable.shape.as_list() for key, variable in self.variables.items()}

    def view(self, key: str) -> np.ndarray:
        """A variable's value, not copied if it is on the CPU. Drop it before the next step."""
        return np.asarray(self.variables[key].value())

    def checksums_on_gpu(self) -> dict[str, int]:
        """Of the replicated variables that are on a GPU, which need not be fetched for it."""
        there = {
            k: v for k, v in self.variables.items() if k in self.replicated and "GPU" in v.device
        }
        if not there:
            return {}
        sums = tf.stack([checksum(variable) for variable in there.values()]).numpy()
        return {key: int.from_bytes(pair.tobytes()) for key, pair in zip(there, sums, strict=True)}

    def assign(self, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
        for key, array in arrays:
            self.variables[key].assign(array)

    def unreplicated(self) -> list[tf.Variable]:
        return [value for key, value in self.variables.items() if key not in self.replicated]
