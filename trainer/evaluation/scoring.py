"""A split's scores, from every rank's share of it."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf

from ringleader.configs.errors import ApiError, DataError
from ringleader.configs.schema import Config
from ringleader.trainer.control.tolerance import PassOver
from ringleader.trainer.data.feed import Feed
from ringleader.trainer.data.order import Positions
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.distributed.world import World
from ringleader.trainer.evaluation.sharded_pass import ShardedPass
from ringleader.trainer.evaluation.whole_batch import WholeBatchMeans, joined_rows
from ringleader.trainer.step.gradients.global_batch import trace_alone, whole_batch_features
from ringleader.trainer.step.gradients.outputs import CheckedOutput, check_output
from ringleader.trainer.step.seeds import RankSeeds
from ringleader.trainer.task import Task, defines
from ringleader.trainer.tracing import call_user, rows
from ringleader.trainer.tracking.means import Means

# Is given some examples' positions, and each metric's value for each of them.
Listener = Callable[[Positions, dict[str, np.ndarray]], None]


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
        self._task, self._split, self.feed = task, feed.split, feed
        self.scored = 0  # in the last pass, which leaves out bad examples
        self.checked = CheckedOutput()
        self._ratios: list[str] = []
        self._pass = ShardedPass(self._trace, feed, config, ranks, seeds, task.step, limit)
        self._batch_size = min(config.train.batch_size, self.count)
        self._whole_batches: Any = None
        if self.checked.whole_batches:
            reseed, spec = partial(seeds.reseed_alike, task.step), feed.spec(self._pass.each)
            self._whole_batches = cache(
                partial(trace_alone, self._output, reseed, spec, self.checked)
            )
            self._whole_batches(self._batch_size)

    @property
    def count(self) -> int:
        return self._pass.count

    def use_xla(self, warn: Callable[[str], None]) -> None:
        self._pass.use_xla(warn)

    def score(
        self,
        world: World,
        stopping: Callable[[], bool],
        listener: Listener | None = None,
        pass_over: PassOver | None = None,
    ) -> dict[str, float]:
        """The split's scores, the same on every rank. Raises Interrupted.

        If one rank passes a `listener`, all must. Rank 0's hears of every example, in order.
        """
        own, kept, scored = Means(), [], 0
        batches = (
            WholeBatchMeans(self._whole_batches, self._batch_size) if self._whole_batches else None
        )
        for positions, (pairs, tensors, features) in self._pass.run(world, stopping, pass_over):
            scored += len(positions)
            sums = [[part.sum(dtype=np.float64) for part in pair] for pair in pairs]
            own.add(dict(zip(self._ratios, sums, strict=True)))
            if tensors:
                kept.append((positions, tensors))
            if batches:
                for their_features in world.gather(features):
                    batches.add(their_features)
            if listener:
                with np.errstate(divide="ignore", invalid="ignore"):
                    values = [total / count for total, count in pairs]
                for their_positions, theirs in world.gather((positions, values)):
                    listener(their_positions, dict(zip(self._ratios, theirs, strict=True)))
        self.scored = sum(world.all_gather(scored))
        if not self.scored:
            raise DataError(f"none of the {self._split} examples that are scored can be read")
        shares = world.gather((own.sums, kept))
        return world.broadcast(self._merge(shares, batches) if shares else None)

    @property
    def _method(self) -> str:
        return "evaluate()" if defines(self._task, "evaluate") else "loss()"

    def _output(self, batch: Nest) -> CheckedOutput:
        # Task's own evaluate() would be one more function for AutoGraph to convert.
        task, own = self._task, defines(self._task, "evaluate")
        output = call_user(task.evaluate, batch) if own else call_user(task.loss, batch, False)
        return check_output(output, rows(batch), self._method)

    def _trace(self, batch: Nest, examples: int) -> Nest:
        self.checked = self._output(batch)
        tensors = [list(map(tf.convert_to_tensor, m.tensors)) for m in self.checked.whole.values()]
        if not all(t.shape[:1].is_compatible_with([examples]) for t in tf.nest.flatten(tensors)):
            raise ApiError(f"{self._method}: a WholeSet's tensors need one row for each example")
        ratios = self.checked.ratios()
        self._ratios = list(ratios)
        return list(map(tuple, ratios.values())), tensors, whole_batch_features(self.checked)

    def _merge(
        self, shares: list[tuple[Any, list[Any]]], batches: WholeBatchMeans | None
    ) -> dict[str, float]:
        means, terms = Means(), self.checked.terms
        for sums, _ in shares:
            means.add(sums)
        found = means.result() | (batches.result() if batches else {})
        # As in training, a term with nothing to count adds nothing.
        found |= {
            name: 0.0 for name in {"loss", *terms} & means.sums.keys() if not means.sums[name][1]
        }
        found.setdefault("loss", sum(found[name] for name in terms))
        scores = {name: found[name] for name in self.checked.names}
        if self.checked.whole:
            positions, tensors = zip(*(batch for _, kept in shares for batch in kept), strict=True)
            order = np.argsort(np.concatenate(positions))
            joined = tf.nest.map_structure(
                lambda *parts: joined_rows(parts, "WholeSet")[order], *tensors
            )
            for (name, metric), arrays in zip(self.checked.whole.items(), joined, strict=True):
                value = metric.compute(*arrays)
                if isinstance(value, Mapping):
                    scores |= {f"{name}_{part}": float(item) for part, item in value.items()}
                else:
                    scores[name] = float(value)
        return scores
