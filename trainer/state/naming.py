"""Keys for a model's variables that are the same in every process.

Keras numbers unnamed layers in the order in which the process made them, so its own paths change
with any other model that was built first. Keys here follow attributes and given names; an unnamed
layer is numbered within its parent. Checkpoints depend on these rules.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import keras
import tensorflow as tf
from keras.src.utils.naming import to_snake_case


@dataclass
class Inventory:
    """Everything stateful that can be reached from some named objects."""

    weights: dict[str, Any] = field(default_factory=dict)  # Keras or TensorFlow variables
    layers: dict[str, keras.Layer] = field(default_factory=dict)
    generators: list[keras.random.SeedGenerator] = field(default_factory=list)
    _seen: set[int] = field(default_factory=set)

    @classmethod
    def of(cls, objects: Mapping[str, Any]) -> "Inventory":
        inventory = cls()
        for name, value in objects.items():
            inventory._visit(name, value)
        return inventory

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
        elif not isinstance(value, tf.Module | Mapping | list | tuple):
            return
        self._seen.add(id(value))
        for name, child in _children(value):
            self._visit(f"{key}/{name}", child)


def raw(variable: Any) -> tf.Variable:
    """TensorFlow's own variable, without Keras's wrapper and its casts."""
    return variable._value if isinstance(variable, keras.Variable) else variable


def _children(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, list | tuple):
        if value and not isinstance(value[0], str | int | float):
            yield from enumerate(value)
    elif isinstance(value, tf.Module | keras.Layer):
        if isinstance(value, keras.Layer):
            own = [*value._trainable_variables, *value._non_trainable_variables]
            yield from _numbered([(variable, "variable") for variable in own])
        for name, child in list(vars(value).items()):
            if not name.startswith("_") and name not in ("history", "optimizer"):
                yield name, child
        if isinstance(value, keras.Layer):
            layers = value._flatten_layers(include_self=False, recursive=False)
            yield from _numbered([(x, to_snake_case(type(x).__name__)) for x in layers])
            yield from enumerate(value._seed_generators)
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
