"""From Data and positions to prefetched batches."""

import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice

import keras
import numpy as np
import tensorflow as tf

from ringleader.configs.errors import DataError
from ringleader.trainer.compat.autograph import unconverted
from ringleader.trainer.compat.keras_tracing import layers_called
from ringleader.trainer.data.causes import causes
from ringleader.trainer.data.chunks import Chunks
from ringleader.trainer.data.faults import Fault, blaming_the_file, with_remark
from ringleader.trainer.data.files.origins import unstaged
from ringleader.trainer.data.maps import (
    Transform,
    apply_maps,
    mixes_nothing,
    seeded_count,
    unrepeatable,
)
from ringleader.trainer.data.order import Order, Positions, StreamOrder
from ringleader.trainer.data.recovery import Attempt, Recovery, first_readable
from ringleader.trainer.data.sampling.padding import concatenated, padded_batches
from ringleader.trainer.data.sampling.samplers import SampledOrder, Sampler
from ringleader.trainer.data.sources.source import Nest, Source, map_nest
from ringleader.trainer.data.sources.stream import Stream, with_own_type

_PREFETCH = 2
_BURST, _BURST_BYTES = 16, 4 << 20


@dataclass(frozen=True)
class Pipeline:
    """A source and the maps that make examples of its items. `Data` builds one."""

    _source: Source
    _item_maps: tuple[Transform, ...] = ()
    _copies: int = 1
    _example_maps: tuple[Transform, ...] = ()
    _sampler: Sampler | None = None  # without one, training takes each item once in an epoch
    _multiple: int | None = None  # of padding

    def __len__(self) -> int:
        return (self._sampler or self._source).count * self._copies


class Feed:
    def __init__(
        self,
        data: Pipeline,
        split: str,
        seed: int,
        shuffled: bool,
        threads: int = 1,
        shard: tuple[int, int] = (0, 1),
        allowance: int | None = None,
        batch_size: int = 1,
    ) -> None:
        """`shard` is this rank's number and the number of ranks, and `batch_size` is global.

        With an `allowance` of bad examples, each gets a stand-in. The caller counts them.
        Unless it is `shuffled`, it has each item once and in order, whatever the sampler.
        """
        self.count = len(data) if shuffled else data._source.count * data._copies
        self.split, self.sampler, self.multiple = split, data._sampler, data._multiple
        self.unpacks = data._source.unpacks
        if not self.count:
            raise DataError(f"the {split} data is empty")
        self._data = data
        self._source = data._source
        self._threads = threads
        self._traces: list[tf.Graph] = []
        self._layers: list[keras.Layer] = []
        self.indexed = not isinstance(self._source, Stream)
        self._allowance = allowance if self.indexed else None
        order = Order
        if isinstance(self._source, Stream):
            self._source, order = self._source.for_rank(split, shuffled, *shard), StreamOrder
        self.order = order(self._source.count, data._copies, seed, split, shuffled)
        self._stored_order = Order(self._source.count, 1, seed, split, shuffled)
        if shuffled and self.sampler:
            self.order = SampledOrder(self.sampler, data._copies, seed, split, batch_size)
        self._mapped = bool(data._item_maps or data._copies > 1 or self._source.varying)

    def batches(
        self,
        plan: Iterable[Positions],
        size: int,
        note: Callable[[list[Fault]], object] = lambda _: None,
    ) -> Iterator[Nest]:
        """One batch for each array of `size` positions. Before each, `note` is given its faults."""
        source = self._source.for_reading()
        if self.only_copies:  # tf.data would add a millisecond to each
            for batch in _in_bursts(self._unmapped(source, plan, 0)):
                note([])
                yield batch
            return
        attempt = self._attempts(source, size)
        join = partial(concatenated, padded=bool(self.multiple), split=self.split)
        recovery = Recovery(attempt, self.members, self.order, self.split, self._allowance, join)
        for positions, batch, faults in recovery.batches(plan, size):
            source.release(int(positions[-1]) // self._data._copies)
            note(faults)
            yield batch

    def spec(self, size: int) -> Nest:
        """The types and shapes of a batch; an axis that varies is None."""
        return self._batched(self._dataset(lambda: iter(()), size), size).element_spec

    @cached_property
    def varying(self) -> bool:
        return not all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(self.spec(1)))

    @property
    def only_copies(self) -> bool:
        """Whether a batch is just rows of arrays in memory."""
        return self._source.in_memory and not self._mapped

    @property
    def pads(self) -> bool:
        """Whether the shape of a batch is that of its longest examples."""
        return bool(self.multiple) and self.varying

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
        read = self._chunks.for_maps if self._mapped else self._chunks.items
        return read(self._source, [positions], 0)

    def describe(self, position: int) -> str:
        return unstaged(self._source.describe(int(self.order.items(np.array([position]))[0])))

    def members(self, position: int, salt: int = 0) -> list[tuple[int, str]]:
        """The number and the description of each stored item that an example is made from."""
        first = np.array([position - position % self._data._copies])
        index, seed = self.order.items(first)[0], self.order.seeds(first)[0]
        return self._source.members(int(index), seed ^ salt)

    @cached_property
    def _chunks(self) -> Chunks:
        title = f"the {self.split} data"
        model = first_readable(self._source, self._stored_order, title, self._allowance)
        return Chunks(self._source, self.order, self._data._copies, model)

    def _attempts(self, source: Source, size: int) -> Attempt:
        """They share one trace of the maps, since another might draw other constants."""
        newest: list[Iterator[Nest]] = []
        stored, chunks = self._dataset(newest.pop, size), self._chunks

        def attempt(plan: Iterable[Positions], rows: int, salt: int) -> Iterator[Nest]:
            if rows != size and not self._mapped:
                yield from self._unmapped(source, plan, salt)
                return
            in_flight: deque[Positions] = deque()
            errors: list[BaseException] = []

            def remembered() -> Iterator[Positions]:
                for positions in plan:
                    in_flight.append(positions)
                    yield positions

            def read() -> Iterator[Nest]:
                try:
                    if self._mapped:
                        yield from chunks.bundled(chunks.for_maps(source, remembered(), salt), rows)
                    else:
                        yield from chunks.items(source, remembered(), salt)
                except (Exception, SystemExit) as error:
                    errors.append(error)  # TensorFlow would log it, and flatten it into text

            newest[:] = [read()]
            try:
                for batch in self._batched(stored, rows):
                    in_flight.popleft()
                    yield batch
            except tf.errors.OpError as error:
                failure = error
            else:
                if errors:
                    raise errors[0]
                return
            for cause in causes(failure):  # or they keep the iterator, and it its threads
                traceback.clear_frames(cause.__traceback__)
            where = self.describe(int(in_flight[0][0])) if rows == 1 else "a batch"
            own = blaming_the_file(with_own_type(failure))
            raise with_remark(own, f"in {where} of the {self.split} data")

        return attempt

    def _unmapped(self, source: Source, plan: Iterable[Positions], salt: int) -> Iterator[Nest]:
        return (map_nest(tf.constant, items) for items in self._chunks.items(source, plan, salt))

    def _dataset(self, read: Callable[[], Iterator[Nest]], size: int) -> tf.data.Dataset:
        """Of single examples where there are maps, and otherwise of batches."""
        chunks = self._chunks
        if self._mapped:
            bundles = tf.data.Dataset.from_generator(read, output_signature=chunks.spec())
            return self._examples(chunks.unbundled(bundles.prefetch(1)))
        spec = map_nest(lambda x: tf.TensorSpec([size, *x.shape], x.dtype), chunks.model[1])
        return tf.data.Dataset.from_generator(read, output_signature=spec)

    def _batched(self, dataset: tf.data.Dataset, size: int) -> tf.data.Dataset:
        if self._mapped and self.multiple:
            dataset = padded_batches(dataset, size, self.multiple)
        elif self._mapped:
            dataset = dataset.batch(size, drop_remainder=True)
        options = tf.data.Options()
        options.autotune.enabled = False
        options.deterministic = True
        options.threading.private_threadpool_size = self._threads
        return dataset.with_options(options).prefetch(_PREFETCH)

    def _examples(self, items: tf.data.Dataset) -> tf.data.Dataset:
        data, traces, layers = self._data, list[tf.Graph](), list[keras.Layer]()
        # Results keep their order, so with one for each thread a slow one would idle the rest.
        parallel = 2 * self._threads if self._threads > 1 else None

        def apply(maps: Sequence[Transform], item: Nest, seed: tf.Tensor, done: int) -> Nest:
            traces.append(tf.compat.v1.get_default_graph())
            with layers_called(layers):
                return apply_maps(maps, item, seed, done)

        @unconverted
        def map_item(item: Nest, seeds: tf.Tensor, wanted: tf.Tensor) -> Nest:
            item = apply(data._item_maps, item, seeds[0], 0)
            return item if data._copies == 1 else (item, seeds, wanted)

        @unconverted
        def copies(item: Nest, seeds: tf.Tensor, wanted: tf.Tensor) -> tf.data.Dataset:
            kept = tf.data.Dataset.from_tensor_slices(tf.boolean_mask(seeds, wanted))
            return tf.data.Dataset.zip(tf.data.Dataset.from_tensors(item).repeat(), kept)

        @unconverted
        def map_copy(item: Nest, seed: tf.Tensor) -> Nest:
            return apply(data._example_maps, item, seed, seeded_count(data._item_maps))

        examples = items.map(map_item, parallel)
        if data._copies > 1:
            examples = examples.flat_map(copies).map(map_copy, parallel)
        if not self._traces:
            self._traces, self._layers = traces, layers
            unmixed = None if self._source.paired else mixes_nothing(layers, self.split)
            for warning in filter(None, [unrepeatable(traces, self.split), unmixed]):
                print(f"warning: {warning}", file=sys.stderr)
        return examples


def _in_bursts(batches: Iterator[Nest]) -> Iterator[Nest]:
    """Several at a time, since a step leaves the processor's caches cold for the first of them."""
    for first in batches:
        tensors = tf.nest.flatten(first)
        size = sum(x.shape.num_elements() * x.dtype.size for x in tensors)
        burst = [first]
        try:
            burst.extend(islice(batches, min(_BURST, _BURST_BYTES // (size or 1) or 1) - 1))
        except Exception:
            yield from burst  # an error waits for its own batch's turn
            raise
        yield from burst
