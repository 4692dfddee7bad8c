"""The last stage of a step: check, clip and apply the summed gradients."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from ringleader.configs.schema import Train
from ringleader.trainer.checkpoint.snapshot import AVERAGE, MODEL
from ringleader.trainer.checkpoint.state import State
from ringleader.trainer.compat.keras_internals import raw, scalars_read_once
from ringleader.trainer.step.update.after_step import AfterStep
from ringleader.trainer.step.update.freezing import Freezing
from ringleader.trainer.step.update.objectives import ObjectiveState
from ringleader.trainer.step.xla import Compilations

_Summed = dict[tuple[str, int], tf.Tensor]  # by objective and place among its variables
_Pairs = list[tuple[tf.Tensor, Any]]  # gradients with their variables


class Fusion(NamedTuple):
    """Which of the update's two parts XLA compiles."""

    norms: bool
    update: bool


class LossScale:
    """Lifts float16 gradients clear of underflow: halved on overflow, doubled after a calm run."""

    INITIAL = 2.0**15
    CALM_STEPS = 2000

    def __init__(self, state: State) -> None:
        self.value = tf.Variable(self.INITIAL, trainable=False)
        self._calm = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.variables = [self.value, self._calm]
        state.add("loss_scale/value", self.value)
        state.add("loss_scale/calm_steps", self._calm)

    def adjust(self, finite: tf.Tensor) -> None:
        calm = tf.where(finite, self._calm + 1, tf.zeros_like(self._calm))
        factor = tf.where(finite, tf.where(calm == self.CALM_STEPS, 2.0, 1.0), 0.5)
        self.value.assign(tf.clip_by_value(self.value * factor, 1.0, 2.0**24))
        self._calm.assign(calm % self.CALM_STEPS)


class MovingAverage:
    def __init__(self, state: State, weights: Sequence[Any], decay: float | None) -> None:
        self._decay = decay or 0.0
        self.swaps = 0  # counts the start and the end of each
        self._pairs: list[tuple[tf.Variable, tf.Variable]] = []
        for key in dict.fromkeys(map(state.key, weights)) if decay else ():
            average = tf.Variable(state.variables[key].value(), trainable=False)
            state.add(AVERAGE + key.removeprefix(MODEL), average)
            self._pairs.append((state.variables[key], average))

    @property
    def variables(self) -> list[tf.Variable]:
        return [average for _, average in self._pairs]

    def update(self) -> None:
        for weight, average in self._pairs:
            average.assign_sub((average - weight) * (1 - self._decay))

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """The model holds the averages inside this block."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def displaced(self, swaps: int) -> list[tuple[tf.Variable, tf.Variable]]:
        """Each variable whose value is in another, with that one, at this count of `swaps`."""
        return [*self._pairs, *((b, a) for a, b in self._pairs)] if swaps % 4 else []

    def _swap(self) -> None:
        self.swaps += 1
        for weight, average in self._pairs:
            held = weight.read_value()
            weight.assign(average)
            average.assign(held)
        self.swaps += 1


class UpdateStage:
    def __init__(
        self,
        state: State,
        objectives: Sequence[ObjectiveState],
        train: Train,
        after_step: AfterStep | None,
        freezing: Freezing,
    ) -> None:
        for objective in objectives:
            for group in objective.groups:
                state.add_optimizer(objective.name, group.optimizer, group.variables, group.thaw)
        self.freezing = freezing
        self.state, self.objectives, self.after_step = state, objectives, after_step
        weights = [variable for objective in objectives for variable in objective.variables]
        self.average = MovingAverage(state, weights, train.moving_average)
        self.scale = LossScale(state) if train.precision == "mixed_float16" else None
        self._compilations = Compilations()

    def __call__(
        self,
        gradients: _Summed,
        loss: tf.Tensor,
        rates: tf.Tensor,
        objectives: Sequence[ObjectiveState],
        fusion: Fusion,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each objective's norm before clipping, and whether the update was made."""
        measure = partial(self._norms, objectives=objectives)
        if fusion.norms:
            measure = self._compilations.get("norms", (*objectives, *gradients), measure, gradients)
        arguments = (gradients, norms := measure(gradients), loss, rates)
        if fusion.update:
            return norms, self.compiled(*arguments, objectives)(*arguments)
        return norms, self._apply(objectives, _by_branching, *arguments)

    def compiled(
        self,
        gradients: _Summed,
        norms: tf.Tensor,
        loss: tf.Tensor,
        rates: tf.Tensor,
        objectives: Sequence[ObjectiveState],
    ) -> Any:
        """All that follows the norms, as a concrete function of the first four arguments."""
        own = [
            raw(x)
            for objective in objectives
            for optimizer, pairs in _by_optimizer(_pairs(gradients, objective), objective)
            for x in (*(variable for _, variable in pairs), *optimizer.variables)
        ]
        others = self.after_step.written if self.after_step else []
        by_choosing = partial(_by_choosing, [*own, *self.average.variables, *others])
        apply = partial(
            self._apply, objectives, by_choosing if _is_on_gpu(own[0]) else _by_branching
        )
        return self._compilations.get(
            "update", (*objectives, *gradients), apply, gradients, norms, loss, rates
        )

    def _norms(self, gradients: _Summed, objectives: Sequence[ObjectiveState]) -> tf.Tensor:
        norms = tf.stack(
            [_norm([g for g, _ in _pairs(gradients, objective)]) for objective in objectives]
        )
        return norms / self.scale.value if self.scale else norms

    def _apply(
        self,
        objectives: Sequence[ObjectiveState],
        only_if: Callable[[tf.Tensor, Callable[[], None]], None],
        gradients: _Summed,
        norms: tf.Tensor,
        loss: tf.Tensor,
        rates: tf.Tensor,
    ) -> tf.Tensor:
        if self.scale:
            shrink = 1 / self.scale.value
            gradients = {key: g * tf.cast(shrink, g.dtype) for key, g in gradients.items()}
        finite = tf.math.is_finite(loss) & tf.reduce_all(tf.math.is_finite(norms))

        def apply() -> None:
            for number, objective in enumerate(objectives):
                pairs = _pairs(gradients, objective)
                if objective.clip_norm:
                    factor = objective.clip_norm / tf.maximum(norms[number], objective.clip_norm)
                    pairs = [(g * tf.cast(factor, g.dtype), variable) for g, variable in pairs]
                for optimizer, own in _by_optimizer(pairs, objective):
                    raw(optimizer.learning_rate).assign(rates[number])
                    with scalars_read_once(optimizer):
                        optimizer.apply_gradients(own)
            if self.after_step:
                self.after_step()
            self.average.update()

        only_if(finite, apply)
        if self.scale:
            self.scale.adjust(finite)
        return finite


def _is_on_gpu(variable: tf.Variable) -> bool:
    return "GPU" in variable.device


def _by_branching(condition: tf.Tensor, work: Callable[[], None]) -> None:
    tf.cond(condition, work, lambda: None)


def _by_choosing(
    changed: list[tf.Variable], condition: tf.Tensor, work: Callable[[], None]
) -> None:
    """A branch would make the host wait for the GPU. On a CPU, this takes twice as long."""
    before = {variable.ref(): variable.read_value() for variable in changed}
    work()
    for variable, value in before.items():
        variable.deref().assign(tf.where(condition, variable.deref(), value))


def _pairs(gradients: _Summed, objective: ObjectiveState) -> _Pairs:
    return [
        (g, objective.variables[n]) for (name, n), g in gradients.items() if name == objective.name
    ]


def _by_optimizer(pairs: _Pairs, objective: ObjectiveState) -> Iterator[tuple[Any, _Pairs]]:
    for group in objective.groups:
        members = set(map(id, group.variables))
        if own := [pair for pair in pairs if id(pair[1]) in members]:
            yield group.optimizer, own


def _norm(gradients: list[tf.Tensor]) -> tf.Tensor:
    return tf.sqrt(2 * tf.add_n([tf.cast(tf.nn.l2_loss(g), tf.float32) for g in gradients]))
