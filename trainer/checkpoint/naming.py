"""Keys for a model's variables that are the same in every process.

Keras numbers unnamed layers in the order in which the process made them, so its own paths change
with any other model that was built first. Keys here follow attributes and given names; an unnamed
layer is numbered within its parent. Checkpoints depend on these rules.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import keras
import tensorflow as tf

from ringleader.trainer.compat import keras_internals, tf_internals
from ringleader.trainer.compat.keras_tables import LOOKUPS, TABLES


@dataclass
class Inventory:
    """Everything stateful that can be reached from some named objects."""

    weights: dict[str, Any] = field(default_factory=dict)  # Keras or TensorFlow variables
    layers: dict[str, keras.Layer] = field(default_factory=dict)
    generators: list[keras.random.SeedGenerator] = field(default_factory=list)
    tables: dict[str, Any] = field(default_factory=dict)  # tf.lookup's
    keras_2: list[str] = field(default_factory=list)  # modules that come from tf_keras
    _seen: set[int] = field(default_factory=set)

    @classmethod
    def of(cls, objects: Mapping[str, Any]) -> "Inventory":
        inventory = cls()
        for name, value in objects.items():
            inventory._visit(name, value)
        return inventory

    @property
    def batch_norms(self) -> list[keras.Layer]:
        return [x for x in self.layers.values() if isinstance(x, keras.layers.BatchNormalization)]

    def freeze(self, names: Collection[str]) -> None:
        frozen = {id(keras_internals.raw(self.weights[name])) for name in names}
        for name in names:
            _set_trainable(self.weights[name], False)
        for layer in self.layers.values() if frozen else ():
            if layer.weights and all(id(keras_internals.raw(x)) in frozen for x in layer.weights):
                layer.trainable = False  # batch norm then keeps its statistics, and uses them

    @contextmanager
    def frozen(self, names: Collection[str]) -> Iterator[None]:
        """For what is traced in the block."""
        # A layer passes its flag on to all that it holds, so the outer ones get theirs back first.
        layers = self.layers.values() if names else ()
        outer_first = sorted(layers, key=lambda x: -len(keras_internals.sublayers(x)))
        before = [(x, x.trainable) for x in (*outer_first, *self.weights.values()) if names]
        self.freeze(names)
        try:
            yield
        finally:
            for item, trainable in before:
                _set_trainable(item, trainable)

    def _visit(self, key: str, value: Any) -> None:
        if id(value) in self._seen:
            return
        if isinstance(value, keras.Variable | tf.Variable):
            while key in self.weights:
                key += "_"
            self.weights[key] = value
        elif isinstance(value, keras.random.SeedGenerator):
            self.generators.append(value)
        elif isinstance(value, keras.Layer):
            self.layers[key] = value
        elif isinstance(value, TABLES):
            if not isinstance(self.layers.get(key.rpartition("/")[0]), LOOKUPS):  # its own counts
                self.tables[key] = value
        elif not isinstance(value, tf.Module | Mapping | list | tuple):
            return
        elif isinstance(value, tf.Module) and keras_internals.is_keras_2(value):
            self.keras_2.append(key)
        self._seen.add(id(value))
        for name, child in _children(value):
            self._visit(f"{key}/{name}", child)


def _set_trainable(item: Any, trainable: bool) -> None:
    if isinstance(item, keras.Variable | keras.Layer):
        item.trainable = trainable
    else:
        tf_internals.set_trainable(item, trainable)


def _children(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, list | tuple):
        if value and not isinstance(value[0], str | int | float):
            yield from enumerate(value)
    elif isinstance(value, tf.Module | keras.Layer):
        if isinstance(value, keras.Layer):
            own = keras_internals.own_variables(value)
            yield from _numbered([(variable, "variable") for variable in own])
        for name, child in list(vars(value).items()):
            if not name.startswith("_") and name not in ("history", "optimizer"):
                yield name, child
        if isinstance(value, keras.Layer):
            layers = keras_internals.sublayers(value, recursive=False)
            yield from _numbered([(x, keras_internals.default_name(x)) for x in layers])
            yield from enumerate(keras_internals.own_seed_generators(value))
        else:
            yield from _numbered([(variable, "Variable") for variable in value.variables])


def _numbered(objects: list[tuple[Any, str]]) -> Iterator[tuple[str, Any]]:
    """Each object under its given name, or else its default name and a count."""
    counts: Counter[str] = Counter()
    for item, default in objects:
        name = item.name.removesuffix(":0")
        if re.fullmatch(rf"{re.escape(default)}(_\d+)?", name):
            name = default
        yield f"{name}_{counts[name]}" if counts[name] else name, item
        counts[name] += 1
