"""The first stage of a step: this rank's share of the global batch's gradient.

A loss over the global batch needs every example's features before any gradient. Where it can, one
pass waits for them halfway. With accumulation they are computed first, and each micro-batch then
runs again with the same draws, so only one micro-batch's activations are ever held.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import tensorflow as tf

from ringleader.configs.errors import ApiError
from ringleader.trainer.compat.onednn import apart_from_loops
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.distributed.exchange import Gradient
from ringleader.trainer.step import graphs
from ringleader.trainer.step.gradients import accumulation
from ringleader.trainer.step.gradients.micro_batch import Gradients, MicroBatch
from ringleader.trainer.step.update.freezing import Frozen
from ringleader.trainer.step.update.objectives import ObjectiveState
from ringleader.trainer.step.xla import CannotPause, Compilations, Milestones, specs_of
from ringleader.trainer.tracing import graph, rows, stateful_draws

Grouping = Callable[[Sequence[tf.Tensor]], list[list[int]]]

# XLA fuses nothing across stages.
_MOST_STAGES = 8
_Result = tuple[Gradients, tf.Tensor]


@dataclass(frozen=True)
class LocalGradients:
    gradients: Gradients
    names: list[str]
    sums: tf.Tensor  # for each name, a sum and a count; "loss" comes first


class GradientStage:
    def __init__(self, micro_batch: MicroBatch, max_micro_batch: int | None, dense: bool) -> None:
        """Sparse gradients are made `dense` if any rank accumulates, since all must send alike."""
        self._dense = dense
        self.counter = micro_batch.task.step
        self.micro_batch = micro_batch
        self._max_micro_batch = max_micro_batch
        self._compilations = Compilations()
        self._orders: dict[Hashable, list[tuple[str, int]]] = {}
        self._features_alone: dict[tuple[Frozen, str], graphs.Pruned] = {}

    def __call__(
        self,
        batch: Nest,
        objectives: Sequence[ObjectiveState],
        xla: bool,
        groups: Grouping | None = None,
    ) -> LocalGradients:
        """With `groups`, the gradients of each group are finished before the next are begun."""
        examples = rows(batch)
        micro_batches = math.ceil(examples / (self._max_micro_batch or examples))
        passes = partial(self._passes, batch, micro_batches, objectives, xla, groups)
        with self.micro_batch.inventory.frozen(frozen := objectives[0].frozen):
            try:
                gradients, sums = passes([])
            except CannotPause:
                gradients, sums = passes(self._joined_features(batch, micro_batches, xla, frozen))
        return LocalGradients(gradients, self.micro_batch.names, sums)

    def _passes(
        self,
        batch: Nest,
        micro_batches: int,
        objectives: Sequence[ObjectiveState],
        xla: bool,
        groups: Grouping | None,
        joined: list[tf.Tensor],
    ) -> _Result:
        """If no features have been `joined`, the pass must pause for any that it needs."""
        accumulates = micro_batches > 1

        def pause(features: list[tf.Tensor]) -> list[tf.Tensor]:
            if features and accumulates:
                raise CannotPause
            return self.micro_batch.whole.join(features)

        def compute(joined: list[tf.Tensor], part: Nest, number: Any = 0, first: Any = 0) -> Any:
            join = (lambda _: joined) if joined else pause
            gradients, sums = self.micro_batch.gradients(part, number, first, objectives, join)
            if xla or self._dense:
                gradients = {key: tf.convert_to_tensor(x) for key, x in gradients.items()}
            return gradients, sums

        run: Callable[..., _Result] = compute
        if accumulates:
            run = graph(compute, **apart_from_loops())
        if xla:
            milestones = partial(_milestones, groups) if groups and not accumulates else None
            run = partial(self._compiled, (tuple(objectives), accumulates), compute, milestones)
        if not accumulates:
            return run(joined, batch)
        result: _Result = accumulation.add_up(partial(run, joined), batch, micro_batches)
        return result

    def _compiled(
        self,
        variant: Hashable,
        compute: Callable[..., _Result],
        milestones: Milestones | None,
        *arguments: Any,
    ) -> _Result:
        def in_order(*arguments: Any) -> tuple[list[Gradient], tf.Tensor]:
            """Milestones number the results in this order, and a dict's would be sorted."""
            gradients, sums = compute(*arguments)
            self._orders[variant] = list(gradients)
            return list(gradients.values()), sums

        function = self._compilations.get(
            "gradients", variant, in_order, *arguments, milestones=milestones
        )
        gradients, sums = function(*arguments)
        return dict(zip(self._orders[variant], gradients, strict=True)), sums

    def _joined_features(
        self, batch: Nest, micro_batches: int, xla: bool, frozen: Frozen
    ) -> list[tf.Tensor]:
        """A first pass, which leaves the state as it was. Counts alone seldom need the model."""
        before: dict[int, tuple[tf.Variable, tf.Tensor]] = {}

        def compute(part: Nest, number: tf.Tensor, _: tf.Tensor) -> Any:
            pruned = self._pruned(frozen, part, number)
            if not before:
                before.update({id(x): (x, x.read_value()) for x in pruned.written})
            if xla:
                compiled = self._compilations.get("features", frozen, pruned, part, number)
                return compiled(part, number)
            return pruned(part, number)

        features = accumulation.line_up(compute, batch, micro_batches)
        for variable, value in before.values():
            variable.assign(value)
        return self.micro_batch.whole.join(features)

    def _pruned(self, frozen: Frozen, *arguments: Any) -> graphs.Pruned:
        specs = specs_of(arguments)
        if (key := (frozen, repr(specs))) not in self._features_alone:
            features = graph(lambda *arguments: self.micro_batch.forward(*arguments)[1])
            pruned = graphs.Pruned(features.get_concrete_function(*specs))
            if draws := stateful_draws(graph(pruned).get_concrete_function(*specs).graph):
                raise ApiError(
                    f"loss() draws with tf.random ({', '.join(sorted(draws))}), but must run twice "
                    "with the same draws: first for its counts or its WholeBatch's tensors, then "
                    "for the gradients; use keras.random, or draw in Data.map"
                )
            self._features_alone[key] = pruned
        return self._features_alone[key]


def _milestones(groups: Grouping, results: Sequence[tf.Tensor]) -> list[list[int]]:
    messages = groups(results[:-1])  # the last is the metrics' sums
    size = math.ceil(len(messages) / _MOST_STAGES) or 1
    return [list(chain(*messages[first : first + size])) for first in range(0, len(messages), size)]
