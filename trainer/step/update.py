"""The last stage of a step: check, clip and apply the summed gradients."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from ringleader.configs.schema import Train
from ringleader.trainer.state.naming import raw
from ringleader.trainer.state.snapshot import AVERAGE, MODEL
from ringleader.trainer.state.variables import State
from ringleader.trainer.step.gradients import Gradients
from ringleader.trainer.step.objectives import Goal


class LossScale:
    """Lifts float16 gradients clear of underflow: halved on overflow, doubled after a calm run."""

    INITIAL = 2.0**15
    CALM_STEPS = 2000

    def __init__(self, state: State) -> None:
        self.value = tf.Variable(self.INITIAL, trainable=False)
        self._calm = tf.Variable(0, dtype=tf.int64, trainable=False)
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
        self._pairs: list[tuple[tf.Variable, tf.Variable]] = []
        for key in dict.fromkeys(map(state.key, weights)) if decay else ():
            average = tf.Variable(state.variables[key].value(), trainable=False)
            state.add(AVERAGE + key.removeprefix(MODEL), average)
            self._pairs.append((state.variables[key], average))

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

    def _swap(self) -> None:
        for weight, average in self._pairs:
            held = weight.read_value()
            weight.assign(average)
            average.assign(held)


class UpdateStage:
    def __init__(self, state: State, goals: Sequence[Goal], train: Train) -> None:
        for goal in goals:
            state.add_optimizer(goal.name, goal.optimizer, goal.variables)
        weights = [variable for goal in goals for variable in goal.variables]
        self.average = MovingAverage(state, weights, train.moving_average)
        self.scale = LossScale(state) if train.precision == "mixed_float16" else None

    def __call__(
        self, gradients: Gradients, loss: tf.Tensor, rates: tf.Tensor, goals: Sequence[Goal]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each objective's norm before clipping, and whether the update was made."""
        if self.scale:
            shrink = 1 / self.scale.value
            gradients = {key: g * tf.cast(shrink, g.dtype) for key, g in gradients.items()}
        by_goal = [
            [(g, goal.variables[n]) for (name, n), g in gradients.items() if name == goal.name]
            for goal in goals
        ]
        norms = tf.stack([_norm([gradient for gradient, _ in pairs]) for pairs in by_goal])
        finite = tf.math.is_finite(loss) & tf.reduce_all(tf.math.is_finite(norms))

        def apply() -> None:
            for number, (goal, pairs) in enumerate(zip(goals, by_goal, strict=True)):
                if goal.clip_norm:
                    factor = goal.clip_norm / tf.maximum(norms[number], goal.clip_norm)
                    pairs = [(g * tf.cast(factor, g.dtype), variable) for g, variable in pairs]
                raw(goal.optimizer.learning_rate).assign(rates[number])
                goal.optimizer.apply_gradients(pairs)
            self.average.update()

        tf.cond(finite, apply, lambda: None)
        if self.scale:
            self.scale.adjust(finite)
        return norms, finite


def _norm(gradients: list[tf.Tensor]) -> tf.Tensor:
    return tf.sqrt(2 * tf.add_n([tf.cast(tf.nn.l2_loss(g), tf.float32) for g in gradients]))
