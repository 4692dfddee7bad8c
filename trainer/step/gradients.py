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

from ringleader.configs.errors import UsageError, suggestion
from ringleader.configs.schema import Train
from ringleader.trainer.comm.exchange import Gradient
from ringleader.trainer.compat.keras_internals import own_losses, raw
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.scores.metrics import measure
from ringleader.trainer.state.naming import Inventory
from ringleader.trainer.step.forward import Draws, call_user, graph, rows
from ringleader.trainer.step.objectives import Goal
from ringleader.trainer.step.xla import Compilations, Milestones
from ringleader.trainer.task import Task

# Gradients by objective and place in its list of variables; one without a gradient is left out.
Gradients = dict[tuple[str, int], Gradient]

Grouping = Callable[[Sequence[tf.Tensor]], list[list[int]]]

# XLA fuses nothing across stages.
_MOST_STAGES = 8
_Share = tuple[Gradients, tf.Tensor]
_Piece = Callable[..., _Share]  # of a micro-batch and, where there are several, its number


@dataclass(frozen=True)
class Share:
    gradients: Gradients
    names: list[str]
    sums: tf.Tensor  # for each name, a sum and a count; "loss" comes first


class GradientStage:
    def __init__(
        self,
        task: Task,
        inventory: Inventory,
        train: Train,
        draws: Draws,
        scale: tf.Variable | None,
    ) -> None:
        self._task = task
        self._inventory = inventory
        self._train = train
        self._draws = draws
        self._scale = scale
        self._names: list[str] = []
        self._compilations = Compilations()
        self._orders: dict[Hashable, list[tuple[str, int]]] = {}

    def __call__(
        self, batch: Nest, goals: Sequence[Goal], xla: bool, groups: Grouping | None = None
    ) -> Share:
        """With `groups`, the gradients of each group are finished before the next are begun."""
        examples = rows(batch)
        pieces = math.ceil(examples / (self._train.max_micro_batch or examples))
        piece: _Piece = partial(self._piece, goals=goals, dense=xla or pieces > 1)
        if xla:
            milestones = partial(_milestones, groups) if groups and pieces == 1 else None
            piece = partial(self._compiled, (tuple(goals), pieces > 1), piece, milestones)
        elif pieces > 1:
            piece = graph(piece)
        gradients, sums = _accumulate(piece, batch, pieces)
        return Share(gradients, self._names, sums)

    def _compiled(
        self,
        variant: Hashable,
        piece: _Piece,
        milestones: Milestones | None,
        *arguments: Any,
    ) -> _Share:
        def in_order(*arguments: Any) -> tuple[list[Gradient], tf.Tensor]:
            """Milestones number the results in this order, and a dict's would be sorted."""
            gradients, sums = piece(*arguments)
            self._orders[variant] = list(gradients)
            return list(gradients.values()), sums

        function = self._compilations.get(
            "gradients", variant, in_order, *arguments, milestones=milestones
        )
        gradients, sums = function(*arguments)
        return dict(zip(self._orders[variant], gradients, strict=True)), sums

    def _piece(
        self, batch: Nest, number: tf.Tensor | int = 0, *, goals: Sequence[Goal], dense: bool
    ) -> _Share:
        examples, batch_size = rows(batch), self._train.batch_size
        self._draws.reseed(self._task.step, number)
        for layer in self._inventory.layers.values():
            own_losses(layer).clear()  # they may be tensors of another graph
        # Objectives with the same terms share one backward pass.
        passes: dict[tuple[str, ...] | None, list[Goal]] = {}
        for goal in goals:
            passes.setdefault(goal.terms, []).append(goal)

        with tf.GradientTape(persistent=len(passes) > 1) as tape:
            measured = measure(call_user(self._task.loss, batch, True), examples, "loss()")
            if not measured.terms:
                raise UsageError("loss() must return Output(loss=...)")
            # Weighted like a loss that every example has, so that it counts once in all.
            penalties = {name: value * examples for name, value in self._penalties().items()}
            targets = {}
            for terms, sharers in passes.items():
                for unknown in set(terms or ()) - measured.terms.keys():
                    raise UsageError(
                        f"the objective {sharers[0].name} names the term {unknown!r}, which loss() "
                        f"does not return; {suggestion(unknown, measured.terms)}"
                    )
                totals = [tf.reduce_sum(measured.terms[name]) for name in terms or measured.terms]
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

        sums = {name: tuple(map(tf.reduce_sum, pair)) for name, pair in measured.metrics.items()}
        if penalties:
            base, count = sums.pop("loss")
            ours = {"loss": tf.add_n([base, *penalties.values()]), "base_loss": base, **penalties}
            for name in ours.keys() & sums.keys():
                raise UsageError(f"loss(): the trainer itself logs {name}; choose another name")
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


def _accumulate(piece: _Piece, batch: Nest, pieces: int) -> _Share:
    """Add up micro-batches one after another. Their sizes differ by at most one."""
    if pieces == 1:
        return piece(batch)
    size, larger = divmod(rows(batch), pieces)

    def run(number: tf.Tensor, length: int) -> _Share:
        first = number * size + tf.minimum(number, larger)

        def cut(whole: tf.Tensor) -> tf.Tensor:
            # tf.gather and tf.slice have no GPU kernel for uint8, and would fetch all the images.
            return tf.ensure_shape(whole[first : first + length], [length, *whole.shape[1:]])

        return piece(tf.nest.map_structure(cut, batch), number)

    def add(number: tf.Tensor, total: _Share, length: int) -> tuple[tf.Tensor, _Share]:
        # Without this, the next forward pass could start while the last one holds its memory.
        with tf.control_dependencies(tf.nest.flatten(total)):
            return number + 1, tf.nest.map_structure(tf.add, total, run(number, length))

    total = run(tf.constant(0), size + (larger > 0))
    for first, stop, length in ((1, larger, size + 1), (max(larger, 1), pieces, size)):
        if first < stop:
            _, total = tf.while_loop(
                lambda number, _, stop=stop: number < stop,
                partial(add, length=length),
                (tf.constant(first), total),
                parallel_iterations=1,
            )
    return total
