"""From Data and positions to prefetched batches."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import tee

import keras
import numpy as np
import tensorflow as tf

from ringleader.configs.errors import DataError
from ringleader.trainer.compat.keras_tracing import layers_called
from ringleader.trainer.data.maps import Transform, apply_maps, mixes_nothing, unrepeatable
from ringleader.trainer.data.order import Order, Positions, StreamOrder
from ringleader.trainer.data.sources.source import Field, Nest, Source, map_nest
from ringleader.trainer.data.sources.stream import Stream, with_own_type

_PREFETCH = 2
_as_written: Callable[[Callable[..., Nest]], Callable[..., Nest]] = (
    tf.autograph.experimental.do_not_convert
)


@dataclass(frozen=True)
class Pipeline:
    """A source and the maps that make examples of its items. `Data` builds one."""

    _source: Source
    _item_maps: tuple[Transform, ...] = ()
    _copies: int = 1
    _example_maps: tuple[Transform, ...] = ()

    def __len__(self) -> int:
        return self._source.count * self._copies


class Feed:
    def __init__(
        self,
        data: Pipeline,
        split: str,
        seed: int,
        shuffled: bool,
        threads: int = 1,
        shard: tuple[int, int] = (0, 1),
    ) -> None:
        """`shard` is this rank's number and the number of ranks."""
        self.count = len(data)
        self.split = split
        if not self.count:
            raise DataError(f"the {split} data is empty")
        self._data = data
        self._source = data._source
        self._threads = threads
        self._traces: list[tf.Graph] = []
        self._layers: list[keras.Layer] = []
        order = Order
        if isinstance(self._source, Stream):
            self._source, order = self._source.for_rank(split, shuffled, *shard), StreamOrder
        self._order = order(self._source.count, data._copies, seed, split, shuffled)
        self._mapped = bool(data._item_maps or data._copies > 1 or self._source.varying)

    def batches(self, plan: Iterable[Positions], size: int) -> Iterator[Nest]:
        """One batch for each array of `size` positions."""
        if self._source.in_memory and not self._mapped:  # tf.data would add a millisecond to each
            yield from (map_nest(tf.constant, items) for items in self._chunks(plan))
            return
        in_flight: deque[Positions] = deque()
        errors: list[BaseException] = []

        def remembered() -> Iterator[Positions]:
            for positions in plan:
                in_flight.append(positions)
                yield positions

        dataset = self._dataset(remembered(), size, errors).prefetch(_PREFETCH)
        try:
            for batch in dataset:
                in_flight.popleft()
                yield batch
            return
        except tf.errors.OpError as error:
            failure = error
        # TensorFlow flattens a Python exception into text, and names no example for its own.
        raise errors[0] if errors else self._traced(failure, in_flight[0], size)

    def spec(self, size: int) -> Nest:
        """The types and shapes of a batch; an axis that varies is None."""
        return self._dataset((), size, []).element_spec

    @cached_property
    def varying(self) -> bool:
        return not all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(self.spec(1)))

    @property
    def traces(self) -> list[tf.Graph]:
        """Of its maps."""
        if self._mapped and not self._traces:
            self.spec(1)
        return self._traces

    @property
    def layers(self) -> list[keras.Layer]:
        """Those that its maps call."""
        return list({id(x): x for x in self._layers}.values()) if self.traces else []

    def sample(self, size: int) -> Nest:
        """A batch of the first examples. Reading it changes nothing that is read later."""
        feed = self
        if isinstance(self._source, Stream):
            self.spec(size)  # which has made every rank begin one pass
            feed = Feed(replace(self._data, _source=self._source.beginning()), self.split, 0, False)
            feed._traces = self._traces  # their warnings have been given
        (batch,) = feed.batches([np.arange(size)], size)
        return batch

    def stored(self, positions: Positions) -> Iterator[Nest]:
        """What the source holds for these examples, in one or more pieces."""
        return self._chunks([positions])

    def describe(self, position: int) -> str:
        return self._source.describe(int(self._order.items(np.array([position]))[0]))

    @cached_property
    def _layout(self) -> Nest:
        start = np.zeros(1, np.int64)
        return self._source.layout(self._source.read(start, self._order.seeds(start)))

    def _dataset(
        self, plan: Iterable[Positions], size: int, errors: list[BaseException]
    ) -> tf.data.Dataset:
        def read() -> Iterator[Nest]:
            try:
                yield from self._chunks(plan)
            except (Exception, SystemExit) as error:
                errors.append(error)
                raise RuntimeError("the source failed") from None

        def item_spec(field: Field) -> tf.TensorSpec:
            return tf.TensorSpec([None if self._mapped else size, *field.shape], field.dtype)

        spec = map_nest(item_spec, self._layout)
        if self._mapped:
            copies = self._data._copies
            seeds = tf.TensorSpec([None, copies, 2], tf.int32)
            spec = (spec, seeds, tf.TensorSpec([None, copies], tf.bool))
        dataset = tf.data.Dataset.from_generator(read, output_signature=spec)
        if self._mapped:
            dataset = self._examples(dataset.unbatch()).batch(size, drop_remainder=True)
        options = tf.data.Options()
        options.autotune.enabled = False
        options.deterministic = True
        options.threading.private_threadpool_size = self._threads
        return dataset.with_options(options)

    def _chunks(self, plan: Iterable[Positions]) -> Iterator[Nest]:
        """Stored items; where maps follow, with each copy's seed and whether it is wanted."""
        copies = self._data._copies
        requests, for_source = tee(self._requests(plan))
        answers = self._source.read_each(
            (self._order.items(firsts), self._order.seeds(firsts)) for firsts, _ in for_source
        )
        for (firsts, wanted), items in zip(requests, answers, strict=True):
            self._check(items, firsts)
            if self._mapped:
                yield items, self._order.seeds(firsts[:, None] + np.arange(copies)), wanted
            else:
                yield items

    def _requests(self, plan: Iterable[Positions]) -> Iterator[tuple[Positions, np.ndarray]]:
        """The position of each needed item's first copy, and a mask of the copies to keep."""
        copies = self._data._copies
        for positions in plan:
            if not self._mapped:
                yield positions, positions
                continue
            copy = positions % copies
            opens = np.r_[True, (np.diff(positions) != 1) | (copy[1:] == 0)]
            firsts = (positions - copy)[opens]
            wanted = np.zeros((len(firsts), copies), bool)
            wanted[np.cumsum(opens) - 1, copy] = True
            if self._source.varying:
                yield from zip(firsts[:, None], wanted[:, None], strict=True)
            else:
                yield firsts, wanted

    def _check(self, items: Nest, firsts: Positions) -> None:
        """TensorFlow would cast a wrong type without a word, and name no item for a shape."""
        if (found := self._source.layout(items)) != self._layout:
            index = int(self._order.items(firsts[:1])[0])
            raise self._source.mismatch(index, found, 0, self._layout)

    def _examples(self, items: tf.data.Dataset) -> tf.data.Dataset:
        data, traces, layers = self._data, list[tf.Graph](), list[keras.Layer]()
        parallel = self._threads if self._threads > 1 else None

        def apply(maps: Sequence[Transform], item: Nest, seed: tf.Tensor, done: int) -> Nest:
            traces.append(tf.compat.v1.get_default_graph())
            with layers_called(layers):
                return apply_maps(maps, item, seed, done)

        @_as_written
        def map_item(item: Nest, seeds: tf.Tensor, wanted: tf.Tensor) -> Nest:
            item = apply(data._item_maps, item, seeds[0], 0)
            return item if data._copies == 1 else (item, seeds, wanted)

        @_as_written
        def copies(item: Nest, seeds: tf.Tensor, wanted: tf.Tensor) -> tf.data.Dataset:
            kept = tf.data.Dataset.from_tensor_slices(tf.boolean_mask(seeds, wanted))
            return tf.data.Dataset.zip(tf.data.Dataset.from_tensors(item).repeat(), kept)

        @_as_written
        def map_copy(item: Nest, seed: tf.Tensor) -> Nest:
            return apply(data._example_maps, item, seed, len(data._item_maps))

        examples = items.map(map_item, parallel)
        if data._copies > 1:
            examples = examples.flat_map(copies).map(map_copy, parallel)
        if not self._traces:
            self._traces, self._layers = traces, layers
            unmixed = None if self._source.paired else mixes_nothing(layers, self.split)
            for warning in filter(None, [unrepeatable(traces, self.split), unmixed]):
                print(f"warning: {warning}", file=sys.stderr)
        return examples

    def _traced(self, error: Exception, positions: Positions, size: int) -> Exception:
        """Find the example that a map failed on, by trying each of the batch alone."""
        if size == 1:
            error = with_own_type(error)
            error.add_note(f"in {self.describe(int(positions[0]))} of the {self.split} data")
            return error
        try:
            deque(self.batches(positions[:, None], 1), maxlen=0)
        except Exception as alone:
            return alone
        error.add_note(f"in a batch of the {self.split} data, whose examples must have one shape")
        return error
