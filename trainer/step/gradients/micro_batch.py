"""One forward and backward pass: a micro-batch's share of the global batch's gradient.

Each example's loss is divided by the global batch size, so the shares of all ranks and
micro-batches add up to the gradient of the mean, however unevenly the batch was split.
"""

from collections.abc import Callable, Collection, Sequence

import tensorflow as tf

from ringleader.configs.errors import ApiError, suggestion
from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.compat.keras_internals import raw
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.distributed.exchange import Gradient
from ringleader.trainer.step import graphs
from ringleader.trainer.step.gradients import global_batch
from ringleader.trainer.step.gradients.global_batch import BatchShare
from ringleader.trainer.step.gradients.outputs import CheckedOutput, Ratio, check_output
from ringleader.trainer.step.gradients.penalties import forget_losses, penalties
from ringleader.trainer.step.seeds import RankSeeds
from ringleader.trainer.step.update.objectives import ObjectiveState
from ringleader.trainer.task import Task
from ringleader.trainer.tracing import call_user, rows
from ringleader.trainer.tracking.means import COUNTED

# Gradients by objective and place in its list of variables; one without a gradient is left out.
Gradients = dict[tuple[str, int], Gradient]
Join = Callable[[list[tf.Tensor]], list[tf.Tensor]]


class MicroBatch:
    def __init__(
        self,
        task: Task,
        inventory: Inventory,
        whole: BatchShare,
        weight_decay: float,
        no_decay: Collection[str],
        seeds: RankSeeds,
        scale: tf.Variable | None,
        rate_of: str | None,
    ) -> None:
        self.task, self.whole = task, whole
        self.names: list[str] = []  # of the sums, as last traced
        self.written: list[tf.Variable] = []  # by loss() itself, and so differently on each rank
        self.written_alike: list[tf.Variable] = []  # by the function of a WholeBatch
        self.inventory = inventory
        self._weights = {key: raw(weight) for key, weight in inventory.weights.items()}
        self._weight_decay, self._no_decay = weight_decay, no_decay
        self._seeds = seeds
        self._scale = scale
        self._rate_of = rate_of
        # No constant, so that all ranks compile the same code.
        self._first_row = tf.Variable(whole.own.start, dtype=tf.int64, trainable=False)

    def forward(
        self, batch: Nest, number: tf.Tensor | int
    ) -> tuple[CheckedOutput, list[tf.Tensor]]:
        """The task's output, and its features."""
        self._seeds.reseed(self.task.step, number)
        forget_losses(self.inventory)
        with graphs.recorded() as operations:
            output = call_user(self.task.loss, batch, True)
        self.written = graphs.written(operations, self._weights.values())
        checked = check_output(output, rows(batch), "loss()")
        if not checked.terms:
            raise ApiError("loss() must return Output(loss=...)")
        return global_batch.for_training(checked)

    def gradients(
        self,
        batch: Nest,
        number: tf.Tensor | int,
        first: tf.Tensor | int,
        objectives: Sequence[ObjectiveState],
        join: Join,
    ) -> tuple[Gradients, tf.Tensor]:
        """With a sum and a count for each of `names`. `first` is its place in this rank's rows."""
        examples = rows(batch)
        # Objectives with the same terms share one backward pass.
        passes: dict[tuple[str, ...] | None, list[ObjectiveState]] = {}
        for objective in objectives:
            passes.setdefault(objective.terms, []).append(objective)

        with tf.GradientTape(persistent=True) as tape:
            checked, features = self.forward(batch, number)
            _check_terms(objectives, checked)
            joined = dict(zip((x.ref() for x in features), join(features), strict=True))
            live = [x for x in global_batch.whole_batch_features(checked) if x.dtype.is_floating]
            tape.watch(wholes := [joined[x.ref()] for x in live])
            values = self._whole_batches(checked, joined, batch, first)
            terms = global_batch.per_example(checked.terms, joined, values, examples)
            # Weighted like a loss that every example has, so that it counts once in all.
            once = penalties(self.inventory, self._weight_decay, self._no_decay)
            added = {name: value * examples for name, value in once.items()}
            means, coupled = {}, {}
            for names in passes:
                totals = [tf.reduce_sum(terms[name]) for name in names or terms]
                means[names] = self._scaled(tf.add_n([*totals, *added.values()]) / self.whole.size)
                # A layer in a WholeBatch's function may have called add_loss.
                parts = [*(values[x] for x in names or terms if x in values), *once.values()]
                coupled[names] = list(map(self._scaled, parts)) if live else []

        gradients: Gradients = {}
        for names, sharers in passes.items():
            targets, upstream = [means[names]], [tf.constant(1.0)]
            of_wholes = tape.gradient(coupled[names], wholes) if coupled[names] else []
            for feature, gradient in zip(live, of_wholes, strict=False):
                if gradient is not None:
                    own = self._first_row + tf.cast(first + tf.range(examples), tf.int64)
                    targets.append(feature)
                    upstream.append(tf.gather(tf.convert_to_tensor(gradient), own))
            wanted = {(g.name, n): raw(v) for g in sharers for n, v in enumerate(g.variables)}
            found = zip(wanted, tape.gradient(targets, [*wanted.values()], upstream), strict=True)
            gradients |= {key: gradient for key, gradient in found if gradient is not None}

        metrics = {x: tf.fill([examples], values[x]) for x in checked.metrics if x in values}
        if isinstance(counted := checked.terms.get(self._rate_of or ""), Ratio):
            metrics[COUNTED] = counted.counts
        sums = self._sums(CheckedOutput(terms, checked.metrics | metrics), added)
        return gradients, self.whole.after_joining(sums, list(joined.values()))

    def _scaled(self, loss: tf.Tensor) -> tf.Tensor:
        return loss if self._scale is None else loss * self._scale

    def _whole_batches(
        self, checked: CheckedOutput, joined: graphs.Values, batch: Nest, first: tf.Tensor | int
    ) -> dict[str, tf.Tensor]:
        """Each micro-batch computes them from the same state, and the last one's changes stay."""
        if not checked.whole_batches:
            return {}
        self._seeds.reseed_alike(self.task.step, 0)
        accumulates = rows(batch) < len(self.whole.own)
        weights = self.inventory.weights
        state = [raw(x) for x in weights.values() if accumulates and not x.trainable]
        before = {id(variable): variable.read_value() for variable in state}
        with graphs.recorded() as operations:
            values = global_batch.compute_whole_batches(checked, joined, batch)
        self.written_alike = graphs.written(operations, self._weights.values())
        changed = {id(x) for x in self.written_alike}
        for key, weight in weights.items():
            if weight.trainable and id(raw(weight)) in changed:
                raise ApiError(
                    f"the function of a WholeBatch assigns to {key}, which is trained; make it "
                    "trainable=False, or change it in after_step()"
                )
        for variable in (x for x in state if id(x) in changed):
            is_last = first + rows(batch) >= len(self.whole.own)
            variable.assign(tf.where(is_last, variable, before[id(variable)]))
        return values

    def _sums(self, checked: CheckedOutput, added: dict[str, tf.Tensor]) -> tf.Tensor:
        sums = {name: tuple(map(tf.reduce_sum, pair)) for name, pair in checked.ratios().items()}
        if added:
            base, count = sums.pop("loss")
            ours = {"loss": tf.add_n([base, *added.values()]), "base_loss": base, **added}
            for name in ours.keys() & sums.keys():
                raise ApiError(f"loss(): the trainer itself logs {name}; choose another name")
            sums = {name: (total, count) for name, total in ours.items()} | sums
        self.names = list(sums)
        return tf.stack([tf.stack(pair) for pair in sums.values()])


def _check_terms(objectives: Sequence[ObjectiveState], checked: CheckedOutput) -> None:
    for objective in objectives:
        for unknown in set(objective.terms or ()) - checked.terms.keys():
            raise ApiError(
                f"the objective {objective.name} names the term {unknown!r}, which loss() "
                f"does not return; {suggestion(unknown, checked.terms)}"
            )
