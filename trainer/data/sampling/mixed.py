"""Several sets, stored one after another, each with its own maps.

A pipeline carries one type of item. So an item here is its set's number and a slot for each layout
that the sets have, of which all but one are blank. `Mixed.examples` is the map that picks it.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np
import tensorflow as tf

from ringleader.configs.errors import ApiError, DataError
from ringleader.trainer.compat.autograph import unconverted
from ringleader.trainer.data.digests import note_branch
from ringleader.trainer.data.maps import Transform, apply_maps
from ringleader.trainer.data.order import Order, Positions, Seeds
from ringleader.trainer.data.recovery import first_readable
from ringleader.trainer.data.sources.source import Field, Nest, Request, Source, map_nest

# A set reads ahead within so many items. For its next few, a rare one might search without end.
_WINDOW = 4096


class Mixed(Source):
    def __init__(self, sets: Sequence[Source], maps: Sequence[Sequence[Transform]]) -> None:
        self._sets, self._maps = sets, maps
        self._starts = np.cumsum([0, *(each.count for each in sets)])
        self.count, self.classes = int(self._starts[-1]), _common_classes(sets)
        self.varying, self.opaque = any(x.varying for x in sets), any(x.opaque for x in sets)
        self.paired, self.unpacks = any(x.paired for x in sets), any(x.unpacks for x in sets)

    def read(self, indices: Positions, seeds: Seeds) -> Nest:
        parts = self._parts(indices, seeds)
        return self._joined(indices, {n: self._sets[n].read(*own) for n, own in parts.items()})

    def read_each(self, requests: Iterable[Request]) -> Iterator[Nest]:
        for window in _windows(requests):
            parts = [self._parts(*request) for request in window]
            answers = {
                number: self._sets[number].read_each([x[number] for x in parts if number in x])
                for number in set().union(*parts)
            }
            for (indices, _), own in zip(window, parts, strict=True):
                yield self._joined(indices, {number: next(answers[number]) for number in own})

    def layout(self, items: Nest) -> Nest:
        """Each set's own was checked as it was read."""
        return Field(np.dtype(np.int32), ()), tuple(self._slots)

    def describe(self, index: int) -> str:
        number, own = self._locate(index)
        return _in_set(self._sets[number].describe(own), number)

    def members(self, index: int, seed: Seeds) -> list[tuple[int, str]]:
        number, own = self._locate(index)
        found = self._sets[number].members(own, seed)
        return [(item * len(self._sets) + number, _in_set(name, number)) for item, name in found]

    def fingerprint(self) -> Iterator[bytes]:
        for each in self._sets:
            yield str(each.count).encode()
            yield from each.fingerprint()

    @unconverted
    def examples(self, item: Nest, seed: tf.Tensor) -> Nest:
        which, slots = item
        outer, first = tf.compat.v1.get_default_graph(), list[Nest]()
        # Or the sets' maps would have the seeds of those after the mix.
        seed = tf.bitwise.bitwise_and(tf.random.fold_in(seed, 1), 0x7FFFFFFF)

        def example(number: int) -> list[tf.Tensor]:
            note_branch(outer, tf.compat.v1.get_default_graph())
            stored = slots[self._slots.index(self._models[number][1])]
            made = map_nest(_as_tensor, apply_maps(self._maps[number], stored, seed, 0))
            first.append(made)
            if (own := _kind(made)) != (expected := _kind(first[0])):
                raise ApiError(
                    f"the examples of set {number} of Data.mix are {own}, but those of set 0 are "
                    f"{expected}; give them the same fields, types and numbers of axes in a map"
                )
            return list(tf.nest.flatten(made))

        chosen = tf.switch_case(which, [partial(example, n) for n in range(len(self._sets))])
        return tf.nest.pack_sequence_as(first[0], tf.nest.flatten(chosen))

    @cached_property
    def _models(self) -> list[tuple[int, Nest]]:
        return [
            first_readable(each, Order(each.count, 1, 0, "", False), f"set {number} of a mix", 1)
            for number, each in enumerate(self._sets)
        ]

    @cached_property
    def _slots(self) -> list[Nest]:
        layouts = [layout for _, layout in self._models]
        return [layout for n, layout in enumerate(layouts) if layout not in layouts[:n]]

    def _numbers(self, indices: Positions) -> Positions:
        return np.searchsorted(self._starts, indices, "right") - 1

    def _locate(self, index: int) -> tuple[int, int]:
        number = int(self._numbers(np.array([index]))[0])
        return number, index - int(self._starts[number])

    def _parts(self, indices: Positions, seeds: Seeds) -> dict[int, Request]:
        numbers = self._numbers(indices)
        return {
            n: (indices[numbers == n] - self._starts[n], seeds[numbers == n])
            for n in set(numbers.tolist())
        }

    def _joined(self, indices: Positions, parts: dict[int, Nest]) -> Nest:
        numbers, slots = self._numbers(indices), dict[int, Nest]()
        for number, items in parts.items():
            rows, (model, layout) = numbers == number, self._models[number]
            if (found := self._sets[number].layout(items)) != layout:
                start = int(self._starts[number])
                raise self.mismatch(int(indices[rows][0]), found, start + model, layout)
            slot = self._slots.index(layout)
            if len(parts) == 1:
                slots[slot] = items
                continue
            if slot not in slots:
                slots[slot] = _blank(layout, len(indices))
            map_nest(lambda whole, own, rows=rows: whole.__setitem__(rows, own), slots[slot], items)
        return numbers.astype(np.int32), tuple(
            slots[slot] if slot in slots else _blank(layout, len(indices))
            for slot, layout in enumerate(self._slots)
        )


def _windows(requests: Iterable[Request]) -> Iterator[list[Request]]:
    window, items = [], 0
    for request in requests:
        window.append(request)
        if (items := items + len(request[0])) >= _WINDOW:
            yield window
            window, items = [], 0
    yield window


def _blank(layout: Nest, rows: int) -> Nest:
    def array(field: Field) -> np.ndarray:
        shape = (rows, *(length or 0 for length in field.shape))
        return (
            np.full(shape, b"", object) if field.dtype == object else np.zeros(shape, field.dtype)
        )

    return map_nest(array, layout)


def _as_tensor(value: Nest) -> Nest:
    return value if tf.is_tensor(value) else tf.convert_to_tensor(value)


def _kind(example: Nest) -> Nest:
    return map_nest(lambda x: f"{x.dtype.name} of {_rank(x)}", example)


def _rank(tensor: tf.Tensor) -> str:
    rank = tensor.shape.rank
    return "a rank that tf.ensure_shape must state" if rank is None else f"rank {rank}"


def _in_set(name: str, number: int) -> str:
    return f"{name} (set {number} of the mix)"


def _common_classes(sets: Sequence[Source]) -> tuple[str, ...] | None:
    """Two folders that differ in one class would silently give one label two meanings."""
    named = [(number, each.classes) for number, each in enumerate(sets) if each.classes]
    for number, classes in named[1:]:
        if classes != named[0][1]:
            odd = ", ".join(sorted({*classes} ^ {*named[0][1]})[:5]) or "their order"
            raise DataError(
                f"the classes of sets {named[0][0]} and {number} of Data.mix differ in {odd}; "
                "pass all their names to each as classes=..."
            )
    return named[0][1] if named else None
