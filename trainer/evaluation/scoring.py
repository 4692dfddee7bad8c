"""The one sharded pass over a split, behind validation, the test, `evaluate` and `predict`.

Every rank runs as many batches. Short ones are filled with real examples, since rows of zeros
could give NaN, and the host drops those copies, so each example counts exactly once.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ringleader.cluster.guard.failures import summary
from ringleader.configs.errors import ApiError
from ringleader.configs.schema import Config
from ringleader.trainer.control.stopping import Interrupted
from ringleader.trainer.data.feed import Feed
from ringleader.trainer.data.order import Positions, scoring_positions
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.distributed.world import World
from ringleader.trainer.process.devices import copied_ahead
from ringleader.trainer.step.outputs import CheckedOutput, check_output
from ringleader.trainer.step.seeds import RankSeeds
from ringleader.trainer.step.xla import compiled
from ringleader.trainer.task import Task
from ringleader.trainer.tracing import call_user, graph, operation_types
from ringleader.trainer.tracking.means import Means, merge

_CHECKS = frozenset({"Assert", "CheckNumerics", "CheckNumericsV2"})

# Is given some examples' positions, and each metric's value for each of them.
Listener = Callable[[Positions, dict[str, np.ndarray]], None]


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
        self._each = 1 if feed.varying else each

        def seeded(batch: Nest, number: tf.Tensor) -> Nest:
            seeds.reseed(counter, number)
            return function(batch, self._each)

        self._seeded, self._specs = seeded, (feed.spec(self._each), tf.TensorSpec([], tf.int32))
        self._function = graph(seeded).get_concrete_function(*self._specs)
        self._warn_of_refusal: Callable[[str], None] | None = None

    def use_xla(self, warn: Callable[[str], None]) -> None:
        """From the next batch on. Examples of many shapes would each need a compile."""
        if _CHECKS.isdisjoint(operation_types(self._function.graph)):
            self._warn_of_refusal = None if self._feed.varying else warn
        else:
            warn(f"the {self._feed.split} data is scored without XLA, which would skip its asserts")

    def run(self, world: World, stopping: Callable[[], bool]) -> Iterator[tuple[Positions, Nest]]:
        """This rank's examples and results, batch by batch. `stopping` is a collective."""
        count, phase = self.count, f"scoring the {self._feed.split} data"
        plan = list(scoring_positions(count, self._each, world.rank, world.size))
        world.heartbeat.at_work = True
        wrapped = (positions % count for positions in plan)
        batches = copied_ahead(self._feed.batches(wrapped, self._each))
        for number, positions in enumerate(plan):
            world.heartbeat.beat(phase, patient=not self._warm)
            if stopping():
                raise Interrupted
            result = self._call(next(batches), tf.constant(number))
            self._warm = True
            real = positions[positions < count]
            arrays = [self._rows(tensor)[: len(real)] for tensor in tf.nest.flatten(result)]
            yield real, tf.nest.pack_sequence_as(result, arrays)
        world.heartbeat.beat(phase, patient=True)
        next(batches, None)  # lets the pipeline end its threads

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
        if tensor.shape[:1] != [self._each]:  # tracing could not tell
            raise ApiError(
                f"for a batch of {self._each}, the task returned a tensor of shape {tensor.shape}; "
                "it needs one row for each example"
            )
        return np.asarray(tensor.numpy())


class Scorer:
    def __init__(
        self,
        task: Task,
        feed: Feed,
        config: Config,
        ranks: int,
        seeds: RankSeeds,
        limit: int | None = None,
    ) -> None:
        """With a `limit`, only the split's first examples are scored."""
        self._task = task
        self.checked = CheckedOutput()
        self._pass = ShardedPass(self._trace, feed, config, ranks, seeds, task.step, limit)

    @property
    def count(self) -> int:
        return self._pass.count

    def use_xla(self, warn: Callable[[str], None]) -> None:
        self._pass.use_xla(warn)

    def score(
        self, world: World, stopping: Callable[[], bool], listener: Listener | None = None
    ) -> dict[str, float]:
        """The split's scores, the same on every rank. Raises Interrupted.

        If one rank passes a `listener`, all must. Rank 0's hears of every example, in order.
        """
        own, kept = Means(), []
        for positions, (pairs, tensors) in self._pass.run(world, stopping):
            sums = [[part.sum(dtype=np.float64) for part in pair] for pair in pairs]
            own.add(dict(zip(self.checked.metrics, sums, strict=True)))
            if tensors:
                kept.append((positions, tensors))
            if listener:
                with np.errstate(divide="ignore", invalid="ignore"):
                    values = [total / count for total, count in pairs]
                for their_positions, theirs in world.gather((positions, values)):
                    listener(their_positions, dict(zip(self.checked.metrics, theirs, strict=True)))
        shares = world.gather((own.sums, kept))
        return world.broadcast(self._merge(shares) if shares else None)

    def _trace(self, batch: Nest, examples: int) -> Nest:
        method = "loss()" if type(self._task).evaluate is Task.evaluate else "evaluate()"
        self.checked = check_output(call_user(self._task.evaluate, batch), examples, method)
        tensors = [list(map(tf.convert_to_tensor, m.tensors)) for m in self.checked.whole.values()]
        if not all(t.shape[:1].is_compatible_with([examples]) for t in tf.nest.flatten(tensors)):
            raise ApiError(f"{method}: a WholeSet's tensors need one row for each example")
        return list(self.checked.metrics.values()), tensors

    def _merge(self, shares: list[tuple[Any, list[Any]]]) -> dict[str, float]:
        scores = merge(sums for sums, _ in shares)
        if self.checked.whole:
            positions, tensors = zip(*(batch for _, kept in shares for batch in kept), strict=True)
            order = np.argsort(np.concatenate(positions))
            joined = tf.nest.map_structure(lambda *parts: np.concatenate(parts)[order], *tensors)
            for (name, metric), arrays in zip(self.checked.whole.items(), joined, strict=True):
                value = metric.compute(*arrays)
                if isinstance(value, Mapping):
                    scores |= {f"{name}_{part}": float(item) for part, item in value.items()}
                else:
                    scores[name] = float(value)
        return scores
