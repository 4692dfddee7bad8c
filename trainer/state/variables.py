"""State: every variable that a checkpoint holds, under a stable key."""

from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ringleader.configs.errors import UsageError
from ringleader.trainer.state.naming import raw
from ringleader.trainer.state.snapshot import MODEL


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
            raise UsageError(f"{key} cannot be saved: it must hold numbers, in a fixed shape")
        self.variables[key] = variable
        self._keys[id(variable)] = key
        if replicated:
            self.replicated.add(key)

    def add_optimizer(self, name: str, optimizer: keras.Optimizer, variables: list[Any]) -> None:
        """Build the optimizer, and keep each of its slots under the key of the weight it serves."""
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
            key = f"optimizer/{name}/{keys.get(id(variable), known)}"
            self.add(f"{key}_{number}" if key in self.variables else key, variable)

    def key(self, variable: Any) -> str:
        if id(raw(variable)) not in self._keys:
            raise UsageError(
                f"the variable {variable.name} would not be saved: keep it, or the model that it "
                "belongs to, as an attribute of the task"
            )
        return self._keys[id(raw(variable))]

    def shapes(self) -> dict[str, list[int]]:
        return {key: variable.shape.as_list() for key, variable in self.variables.items()}

    def view(self, key: str) -> np.ndarray:
        """A variable's value, not copied if it is on the CPU. Drop it before the next step."""
        return np.asarray(self.variables[key].value())

    def assign(self, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
        for key, array in arrays:
            self.variables[key].assign(array)

    def unreplicated(self) -> list[tf.Variable]:
        return [value for key, value in self.variables.items() if key not in self.replicated]
