"""The weights in a TensorFlow checkpoint: by name from version 1, by attribute from version 2."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ringleader.trainer.checkpoint.formats.source import WeightSource
from ringleader.trainer.compat.keras_internals import own_variables
from ringleader.trainer.compat.tf_internals import checkpoint_nodes, is_optimizer_node

_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_ENDINGS = re.compile(r"\.(index|meta|data-\d{5}-of-\d{5})$")
_NOT_THE_MODEL = re.compile(
    r"optimizer|keras_api|save_counter|_compile_.*|_loss_tracker|_?metrics|_?seed_generators?"
)
_OLD_SLOT = re.compile(r"/(Adam|Momentum|RMSProp|Adagrad|Adadelta)(_\d)?$|^beta[12]_power")
_STEPS = ("global_step", "step")


def find_prefix(path: Path) -> Path | None:
    """From a checkpoint's prefix, one of its files, its folder or a SavedModel."""
    candidates = [Path(_ENDINGS.sub("", str(path)))]
    if path.is_dir():
        candidates = [path / "variables" / "variables"]
        if (path / "checkpoint").is_file() and (state := tf.train.get_checkpoint_state(path)):
            # The state file may hold the absolute path of a folder that has since been moved.
            candidates.append(path / Path(state.model_checkpoint_path).name)
        if len(indexes := list(path.glob("*.index"))) == 1:
            candidates.append(indexes[0].with_suffix(""))
    return next((prefix for prefix in candidates if Path(f"{prefix}.index").is_file()), None)


class TensorFlowCheckpoint(WeightSource):
    def __init__(self, prefix: Path) -> None:
        self.title = str(prefix)
        self._reader = tf.train.load_checkpoint(str(prefix))
        shapes = self._reader.get_variable_to_shape_map()
        if _GRAPH in shapes:
            self._keys = dict(self._by_attribute())
        else:
            self._keys = {key: key for key in sorted(shapes) if not _OLD_SLOT.search(key)}
        self.shapes = {name: tuple(shapes[key]) for name, key in self._keys.items()}
        for name in _STEPS:
            if self.step is None and self.shapes.get(name) == ():
                self.step = int(self.read(name))
                del self.shapes[name]

    def read(self, name: str) -> np.ndarray:
        return np.asarray(self._reader.get_tensor(self._keys[name]))

    def spellings(self, model: keras.Layer) -> Iterator[tuple[str, Any]]:
        def children(item: Any) -> Mapping[str, Any]:
            if isinstance(item, keras.Variable | tf.Variable):
                return {}
            found: Mapping[str, Any] = tf.train.TrackableView.children(item)
            return found

        yield from _shortest_paths(model, children)
        yield from _as_keras_2(model)

    def _by_attribute(self) -> Iterator[tuple[str, str]]:
        """The stored keys will not do: an optimizer may be the shortest way to a model's weight."""
        nodes = checkpoint_nodes(self._reader.get_tensor(_GRAPH))

        def children(node: Any) -> Mapping[str, Any]:
            found = {child.local_name: nodes[child.node_id] for child in node.children}
            return {} if is_optimizer_node(found) else found

        for name, node in _shortest_paths(nodes[0], children):
            for attribute in node.attributes:
                if attribute.name == "VARIABLE_VALUE":
                    yield name, attribute.checkpoint_key


def _shortest_paths(
    root: Any, children: Callable[[Any], Mapping[str, Any]]
) -> Iterator[tuple[str, Any]]:
    seen, waiting = {id(root): root}, deque([("", root)])
    while waiting:
        path, item = waiting.popleft()
        for name, child in children(item).items():
            if id(child) not in seen and not _NOT_THE_MODEL.fullmatch(name):
                seen[id(child)] = child
                waiting.append((f"{path}{name}/", child))
                yield path + name, child


def _as_keras_2(layer: keras.Layer) -> Iterator[tuple[str, Any]]:
    """tf.keras numbered those layers of a sequential or functional model that have weights."""
    for variable in own_variables(layer):
        yield variable.name, variable
    inner = {name: x for name, x in vars(layer).items() if isinstance(x, keras.Layer)}
    if isinstance(layer, keras.Sequential | keras.Function):
        weighted = [x for x in layer.layers if x.weights]
        inner = {f"layer_with_weights-{number}": x for number, x in enumerate(weighted)}
    for name, child in inner.items():
        yield from ((f"{name}/{rest}", variable) for rest, variable in _as_keras_2(child))
