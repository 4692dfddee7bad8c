"""Where Keras puts a model's variables in a weights file."""

from typing import Any

import keras
from keras.src.saving import saving_lib

# What else it stores there, and the groups that only list layers.
NOT_THE_MODEL = ("optimizer", "_compile_", "_loss_tracker", "_metrics", "metrics")
LISTS_OF_LAYERS = ("layers", "_layer_checkpoint_dependencies")


class Layout(saving_lib.H5IOStore):
    """Takes the file's place while Keras saves the model. Both dicts are by a layer's path."""

    def __init__(self, model: keras.Layer) -> None:
        self.variables: dict[str, dict[str, Any]] = {}
        self.names: dict[str, str] = {}
        saving_lib._save_state(model, self, None, "", set())

    def __bool__(self) -> bool:
        return True

    def make(self, path: str, metadata: dict[str, str] | None = None) -> dict[str, Any]:
        self.names[path] = (metadata or {}).get("name", "")
        return self.variables.setdefault(path, {})
