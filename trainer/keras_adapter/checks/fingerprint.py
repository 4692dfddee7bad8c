"""A digest of a script's data that is the same in every process. What is huge is sampled evenly."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from numbers import Number
from pathlib import PurePath
from types import ModuleType
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import xxhash

_SCALARS = (str, bytes, Number, PurePath, date, np.generic, type(None))
_COMPOSITES = (tf.RaggedTensor, tf.SparseTensor, tf.experimental.ExtensionType)
_FRAMEWORKS = {"keras", "tf_keras", "tensorflow"}
_MOST_NUMBERS, _MOST_SCALARS, _MOST_OBJECTS = 1 << 24, 1 << 20, 1 << 12
_MOST_ENTRIES = 1 << 17
_DEEPEST = 8
_AT_ONCE = 256  # scalars, which may be whole documents


def fingerprint(value: Any) -> int:
    """It never fails: the parts that cannot be read all count as equal."""
    return _Walk().digest(value, 0)


def identity(data: Any) -> tuple[int, Any]:
    """Knows an array or a list again without keeping it alive."""
    return id(data), len(data) if isinstance(data, list) else str(getattr(data, "shape", ""))


class _Walk:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[Any, int]] = {}  # holds each value, so its id is not reused

    def digest(self, value: Any, depth: int) -> int:
        if depth > _DEEPEST:
            return 0
        with suppress(Exception):  # a script's objects run its own code when they are looked at
            if isinstance(value, _SCALARS):
                return _hash(value)
            if id(value) not in self._seen:
                self._seen[id(value)] = (value, 0)  # for a part that refers back to it
                self._seen[id(value)] = (value, _hash(self._describe(value, depth + 1)))
            return self._seen[id(value)][1]
        return 0

    def _describe(self, value: Any, depth: int) -> Any:
        if isinstance(value, ModuleType | type):
            return value.__name__
        if isinstance(value, dict | set | frozenset) and len(value) > _MOST_ENTRIES:
            return len(value)  # they have no order to take a sample by
        if isinstance(value, dict):  # any other mapping may read its values from a disk
            return sorted((self.digest(k, depth), self.digest(x, depth)) for k, x in value.items())
        if isinstance(value, set | frozenset):
            return sorted(self.digest(item, depth) for item in value)
        if isinstance(value, list | tuple | range):
            return len(value), self._items(value, depth)
        if isinstance(value, _COMPOSITES):
            return self._items(tf.nest.flatten(value, expand_composites=True), depth)
        if isinstance(value, keras.Variable | tf.Variable):  # `distribute` shares what is trained
            return None if value.trainable else self.digest(value.numpy(), depth)
        if isinstance(value, tf.lookup.StaticHashTable):
            columns = [x.numpy().tolist() for x in value.export()] if value.size() else []
            return sorted(zip(*columns, strict=True))
        if tf.is_tensor(value) and not _has_numbers(value):
            return None
        if hasattr(value, "__array__") and hasattr(value, "shape"):
            return tuple(value.shape), self._array(value, depth)
        if any(kind.__module__.partition(".")[0] in _FRAMEWORKS for kind in type(value).__mro__):
            return None  # their objects are numbered and seeded by each process
        if hasattr(value, "__dict__"):
            return self.digest(vars(value), depth)
        return None if " at 0x" in (text := repr(value)) else text

    def _items(self, items: Sequence[Any], depth: int) -> Any:
        sample = list(items[:: _stride(len(items), _MOST_SCALARS)])
        if all(issubclass(kind, _SCALARS) for kind in set(map(type, sample))):
            return [_hash(sample[n : n + _AT_ONCE]) for n in range(0, len(sample), _AT_ONCE)]
        return [self.digest(item, depth) for item in items[:: _stride(len(items), _MOST_OBJECTS)]]

    def _array(self, value: Any, depth: int) -> Any:
        stride = _stride(math.prod(value.shape), _MOST_NUMBERS)
        array = np.asarray(value[::stride] if stride > 1 else value)
        if array.dtype.hasobject:
            return self._items(
                np.atleast_1d(array)[:: _stride(array.size, _MOST_SCALARS)].tolist(), depth
            )
        return xxhash.xxh3_64_intdigest(array.tobytes())


def _has_numbers(tensor: Any) -> bool:
    """Or strings: it is no handle, and no placeholder of a graph."""
    return bool(tensor.dtype.is_numpy_compatible) and not tf.is_symbolic_tensor(tensor)


def _stride(count: int, most: int) -> int:
    return max(-(-count // most), 1)


def _hash(value: Any) -> int:
    return xxhash.xxh3_64_intdigest(repr(value).encode(errors="backslashreplace"))
