"""The first stage of a step: this rank's share of the global batch's gradient.

Each example's loss is divided by the global batch size, so the shares of all ranks and
micro-batches add up to the gradient of the mean, however unevenly the batch was split.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import tensorflow as tf

from ringleader.configs.errors import ApiError, suggestion
from ringleader.configs.schema import Train
from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.compat.keras_internals import own_losses, raw
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.distributed.exchange import Gradient
from ringleader.trainer.step.objectives import ObjectiveState
from ringleader.trainer.step.outputs import check_output
from ringleader.trainer.step.seeds import RankSeeds
from ringleader.trainer.step.xla import Compilations, Milestones
from ringleader.trainer.task import Task
from ringleader.trainer.tracing import call_user, graph, rows

# Gradients by objective and place in its list of variables; one without a gradient is left out.
Gradients = dict[tuple[str, int], Gradient]

Grouping = Callable[[Sequence[tf.Tensor]], list[list[int]]]

# XLA fuses nothing across stages.
_MOST_STAGES = 8
_Result = tuple[Gradients, tf.Tensor]
_Compute = Callable[..., _Result]  # of a micro-batch and, where there are several, its number


@dataclass(frozen=True)
class LocalGradients:
    gradients: Gradients
    names: list[str]
    sums: tf.Tensor  # for each name, a sum and a count; "loss" comes first


class GradientStage:
    def __init__(
        self,
        task: Task,
        inventory: Inventory,
        train: Train,
        seeds: RankSeeds,
        scale: tf.Variable | None,
    ) -> None:
        self.counter = task.step
        self._task = task
        self._inventory = inventory
        self._train = train
        self._seeds = seeds
        self._scale = scale
        self._names: list[str] = []
        self._compilations = Compilations()
        self._orders: dict[Hashable, list[tuple[str, int]]] = {}

    def __call__(
        self,
        batch: Nest,
        objectives: Sequence[ObjectiveState],
        xla: bool,
        groups: Grouping | None = None,
    ) -> LocalGradients:
        """With `groups`, the gradients of each group are finished before the next are begun."""
        examples = rows(batch)
        micro_batches = math.ceil(examples / (self._train.max_micro_batch or examples))
        compute: _Compute = partial(
            self._micro_batch, objectives=objectives, dense=xla or micro_batches > 1
        )
        if xla:
            milestones = partial(_milestones, groups) if groups and micro_batches == 1 else None
            compute = partial(
                self._compiled, (tuple(objectives), micro_batches > 1), compute, milestones
            )
        elif micro_batches > 1:
            compute = graph(compute)
        gradients, sums = _accumulate(compute, batch, micro_batches)
        return LocalGradients(gradients, self._names, sums)

    def _compiled(
        self,
        variant: Hashable,
        compute: _Compute,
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

    def _micro_batch(
        self,
        batch: Nest,
        number: tf.Tensor | int = 0,
        *,
        objectives: Sequence[ObjectiveState],
        dense: bool,
    ) -> _Result:
        examples, batch_size = rows(batch), self._train.batch_size
        self._seeds.reseed(self.counter, number)
        for layer in self._inventory.layers.values():
            own_losses(layer).clear()  # they may be tensors of another graph
        # Objectives with the same terms share one backward pass.
        passes: dict[tuple[str, ...] | None, list[ObjectiveState]] = {}
        for objective in objectives:
            passes.setdefault(objective.terms, []).append(objective)

        with tf.GradientTape(persistent=len(passes) > 1) as tape:
            checked = check_output(call_user(self._task.loss, batch, True), examples, "loss()")
            if not checked.terms:
                raise ApiError("loss() must return Output(loss=...)")
            # Weighted like a loss that every example has, so that it counts once in all.
            penalties = {name: value * examples for name, value in self._penalties().items()}
            targets = {}
            for terms, sharers in passes.items():
                for unknown in set(terms or ()) - checked.terms.keys():
                    raise ApiError(
                        f"the objective {sharers[0].name} names the term {unknown!r}, which loss() "
                        f"does not return; {suggestion(unknown, checked.terms)}"
                    )
                totals = [tf.reduce_sum(checked.terms[name]) for name in terms or checked.terms]
                mean = tf.add_n([*totals, *penalties.values()]) / batch_size
                targets[terms] = mean if self._scale is None else mean * self._scale

        gradients: Gradients = {}
        for terms, sharers in passes.items():
            wanted = {(g.name, n): raw(v) for g in sharers for n, v in enumerate(g.variables)}
            for key, gradient in zip(
                wanted, tape.gradient(targets[terms], list(wanted.values())), strict=True
            ):
                if gradient is not None:
                    gradients[key] = tf.convert_to_tensor(gradient) if dense else gradient

        sums = {name: tuple(map(tf.reduce_sum, pair)) for name, pair in checked.metrics.items()}
        if penalties:
            base, count = sums.pop("loss")
            ours = {"loss": tf.add_n([base, *penalties.values()]), "base_loss": base, **penalties}
            for name in ours.keys() & sums.keys():
                raise ApiError(f"loss(): the trainer itself logs {name}; choose another name")
            sums = {name: (total, count) for name, total in ours.items()} | sums
        self._names = list(sums)
        return gradients, tf.stack([tf.stack(pair) for pair in sums.values()])

    def _penalties(self) -> dict[str, tf.Tensor]:
        trainable = [weight for weight in self._inventory.weights.values() if weight.trainable]
        keras_own = [w.regularizer(raw(w)) for w in trainable if getattr(w, "regularizer", None)]
        keras_own += [
            loss for layer in self._inventory.layers.values() for loss in own_losses(layer)
        ]
        parts = {"regularization": keras_own}
        if decay := self._train.weight_decay:
            kernels = [raw(weight) for weight in trainable if "kernel" in weight.name]
            parts["weight_decay"] = [decay * tf.nn.l2_loss(kernel) for kernel in kernels]
        return {
            name: tf.add_n([tf.cast(tf.reduce_sum(value), tf.float32) for value in values])
            for name, values in parts.items()
            if values
        }


def _milestones(groups: Grouping, results: Sequence[tf.Tensor]) -> list[list[int]]:
    messages = groups(results[:-1])  # the last is the metrics' sums
    size = math.ceil(len(messages) / _MOST_STAGES) or 1
    return [list(chain(*messages[first : first + size])) for first in range(0, len(messages), size)]


def _accumulate(compute: _Compute, batch: Nest, micro_batches: int) -> _Result:
    """Add up micro-batches one after another. Their sizes differ by at most one."""
    if micro_batches == 1:
        return compute(batch)
    size, larger = divmod(rows(batch), micro_batches)

    def run(number: tf.Tensor, length: int) -> _Result:
        first = number * size + tf.minimum(number, larger)

        def cut(whole: tf.Tensor) -> tf.Tensor:
            # tf.gather and tf.slice have no GPU kernel for uint8, and would fetch all the images.
            return tf.ensure_shape(whole[first : first + length], [length, *whole.shape[1:]])

        return compute(tf.nest.map_structure(cut, batch), number)

    def add(number: tf.Tensor, total: _Result, length: int) -> tuple[tf.Tensor, _Result]:
        # Without this, the next forward pass could start while the last one holds its memory.
        with tf.control_dependencies(tf.nest.flatten(total)):
            return number + 1, tf.nest.map_structure(tf.add, total, run(number, length))

    total = run(tf.constant(0), size + (larger > 0))
    for first, stop, length in ((1, larger, size + 1), (max(larger, 1), micro_batches, size)):
        if first < stop:
            _, total = tf.while_loop(
                lambda number, _, stop=stop: number < stop,
                partial(add, length=length),
                (tf.constant(first), total),
                parallel_iterations=1,
            )
    return total
