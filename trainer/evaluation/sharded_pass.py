"""The one sharded pass over a split, behind validation, the test, `evaluate` and `predict`.

Every rank runs as many batches. Short ones are filled with real examples, since rows of zeros
could give NaN, and the host drops those copies, so each example counts exactly once. It drops the
stand-ins for bad examples too. Padded data is cut into the same global batches at any rank count.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from operator import itemgetter

import numpy as np
import tensorflow as tf

from ringleader.cluster.guard.failures import summary
from ringleader.configs.errors import ApiError
from ringleader.configs.schema import Config
from ringleader.trainer.control.stopping import Interrupted
from ringleader.trainer.control.tolerance import PassOver
from ringleader.trainer.data.faults import Fault
from ringleader.trainer.data.feed import Feed
from ringleader.trainer.data.order import Positions, scoring_positions
from ringleader.trainer.data.sampling.padding import padded_globally
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.distributed.world import World
from ringleader.trainer.process.devices import copied_ahead
from ringleader.trainer.step.seeds import RankSeeds
from ringleader.trainer.step.xla import compiled
from ringleader.trainer.tracing import graph, operation_types

_CHECKS = frozenset({"Assert", "CheckNumerics", "CheckNumericsV2"})


class ShardedPass:
    """Applies a function of a batch to each example of a split, once, on some rank."""

    def __init__(
        self,
        function: Callable[[Nest, int], Nest],
        feed: Feed,
        config: Config,
        ranks: int,
        seeds: RankSeeds,
        counter: tf.Variable,
        limit: int | None = None,
    ) -> None:
        """`function(batch, rows)` is traced at once, and returns tensors with that many rows."""
        self._feed = feed
        self.count = min(limit or feed.count, feed.count)
        self._warm = False
        whole = min(config.validation.batch_size or config.train.batch_size, self.count)
        each = math.ceil(whole / ranks)
        if config.validation.batch_size is None:
            each = min(each, config.train.max_micro_batch or each)
        self.each = 1 if feed.varying and not feed.pads else each
        self._whole = whole if feed.pads else self.each * ranks
        # A rank's share of a global batch, which may take several calls.
        self._share = math.ceil(self._whole / ranks / self.each) * self.each

        def seeded(batch: Nest, number: tf.Tensor) -> Nest:
            seeds.reseed(counter, number)
            return function(batch, self.each)

        self._seeded, self._specs = seeded, (feed.spec(self.each), tf.TensorSpec([], tf.int32))
        self._function = graph(seeded).get_concrete_function(*self._specs)
        self._warn_of_refusal: Callable[[str], None] | None = None

    def use_xla(self, warn: Callable[[str], None]) -> None:
        """From the next batch on. Examples of many shapes would each need a compile."""
        if _CHECKS.isdisjoint(operation_types(self._function.graph)):
            self._warn_of_refusal = None if self._feed.varying else warn
        else:
            warn(f"the {self._feed.split} data is scored without XLA, which would skip its asserts")

    def run(
        self, world: World, stopping: Callable[[], bool], pass_over: PassOver | None = None
    ) -> Iterator[tuple[Positions, Nest]]:
        """This rank's examples and results, batch by batch. `stopping` is a collective."""
        phase = f"scoring the {self._feed.split} data"
        world.heartbeat.at_work = True
        wrapped, faults = (positions for positions, _ in self._plan(world)), deque[list[Fault]]()
        batches = copied_ahead(self._feed.batches(wrapped, self._share, faults.append))
        for number, (positions, real) in enumerate(self._plan(world)):
            world.heartbeat.beat(phase, patient=not self._warm)
            if stopping():
                raise Interrupted
            batch = next(batches)
            met = [fault for fault in faults.popleft() if real[fault.row]]
            if pass_over:
                pass_over([fault.example for fault in met])
            elif met:
                raise met[0].error
            real[[fault.row for fault in met]] = False
            if self._feed.pads:
                batch = padded_globally(batch, world.all_gather)
            result = self._results(batch, number)
            self._warm = True
            yield positions[real], tf.nest.map_structure(itemgetter(real), result)
        world.heartbeat.beat(phase, patient=True)
        next(batches, None)  # lets the pipeline end its threads

    def _plan(self, world: World) -> Iterator[tuple[Positions, np.ndarray]]:
        """This rank's positions, and which of them count."""
        if not self._feed.pads:
            for positions in scoring_positions(self.count, self.each, world.rank, world.size):
                yield positions % self.count, positions < self.count
            return
        for first in range(0, self.count, self._whole):
            positions = first + world.rank * self._share + np.arange(self._share)
            real = positions < min(first + self._whole, self.count)
            yield np.where(real, positions, first), real  # a copy from elsewhere might be longer

    def _results(self, share: Nest, number: int) -> Nest:
        calls = self._share // self.each
        cuts = (itemgetter(slice(n * self.each, (n + 1) * self.each)) for n in range(calls))
        batches = [share] if calls == 1 else [tf.nest.map_structure(cut, share) for cut in cuts]
        results = [
            tf.nest.map_structure(self._rows, self._call(batch, tf.constant(number * calls + n)))
            for n, batch in enumerate(batches)
        ]
        return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *results)

    def _call(self, *arguments: Nest) -> Nest:
        warn, self._warn_of_refusal = self._warn_of_refusal, None
        if warn is None:
            return self._function(*arguments)
        function = compiled("scoring", self._seeded, *self._specs)
        try:
            result = function(*arguments)
        except tf.errors.OpError as error:
            result = self._function(*arguments)
            warn(f"the {self._feed.split} data is scored without XLA: {summary(error)}")
        else:
            self._function = function
        return result

    def _rows(self, tensor: tf.Tensor) -> np.ndarray:
        if tensor.shape[:1] != [self.each]:  # tracing could not tell
            raise ApiError(
                f"for a batch of {self.each}, the task returned a tensor of shape {tensor.shape}; "
                "it needs one row for each example"
            )
        return np.asarray(tensor.numpy())
