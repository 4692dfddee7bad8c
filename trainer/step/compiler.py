"""Joins gradients, exchange and update into one compiled step.

Votes and metric sums ride with the gradients, and the host reads them a step late, so an ordinary
step has no other collective and never waits for the device.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.config import is_op_determinism_enabled

from ringleader.configs.errors import UsageError
from ringleader.trainer.comm.exchange import Exchange
from ringleader.trainer.comm.world import World
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.model import Model
from ringleader.trainer.state.snapshot import MODEL
from ringleader.trainer.step.forward import graph, stateful_draws
from ringleader.trainer.step.objectives import Goal
from ringleader.trainer.step.report import Report
from ringleader.trainer.step.tactics import Tactics


@dataclass
class _Program:
    """The step for one combination of objectives that are due, and one shape of batch."""

    goals: tuple[Goal, ...]
    function: Any = None
    captured: Sequence[tf.Tensor] = ()
    names: list[str] = field(default_factory=list)


class Step:
    def __init__(
        self,
        model: Model,
        exchange: Exchange,
        world: World,
        tactics: Tactics,
        keep_gradients: bool,
        warn: Callable[[str], None],
    ) -> None:
        self.tactics = tactics
        self.graph: tf.Graph | None = None
        self._gradients, self._exchange, self._update = model.gradients, exchange, model.update
        self._goals = model.goals
        self._state = model.state
        self._counter = model.task.step
        self._keep_gradients = keep_gradients
        self._kept: tuple[dict[str, tf.Tensor], tf.Tensor | float] = ({}, 1.0)
        self._world = world
        self._warn = warn
        self._programs: dict[tuple[object, ...], _Program] = {}
        with tf.device("/cpu:0"):
            self._arrived = tf.Variable(0.0, dtype=tf.float64, trainable=False)

    def __call__(self, batch: Nest, step: int, votes: np.ndarray) -> Callable[[], Report]:
        """Start the step after `step` complete ones. Calling the result waits for its report."""
        goals = tuple(goal for goal in self._goals if step % goal.every == 0)
        rates = [goal.rate(step) for goal in goals]
        inputs = tf.constant(np.concatenate([votes, rates], dtype=np.float32))
        tensors = [*tf.nest.flatten(batch), inputs]
        key = (goals, *(tensor._shape_tuple() for tensor in tensors))
        if key in self._programs:
            self._world.pulse.beat("computing a step")
        else:
            self._world.pulse.beat("compiling the step", patient=True)
            self._programs[key] = self._compile(goals, batch, inputs)
        program, began = self._programs[key], time.time()
        self._world.at_exchange = lambda: bool(self._arrived.numpy() > began)
        self._kept = ({}, 1.0)
        # An ordinary call would spend half a millisecond on matching the arguments' types.
        result, self._kept = program.function._call_flat(tensors, program.captured)
        self._world.at_exchange = None
        return partial(self._read, program, result, step + 1, rates, began)

    @property
    def message_bytes(self) -> list[int]:
        return self._exchange.message_bytes

    def last_gradients(self) -> Iterator[tuple[str, np.ndarray]]:
        """The last step's averaged gradients before clipping, if they are being kept."""
        gradients, scale = self._kept
        return ((tag, gradient.numpy() / float(scale)) for tag, gradient in gradients.items())

    def _compile(self, goals: tuple[Goal, ...], batch: Nest, inputs: tf.Tensor) -> _Program:
        program = _Program(goals)
        program.function = graph(partial(self._trace, program)).get_concrete_function(batch, inputs)
        program.captured, self.graph = program.function.captured_inputs, program.function.graph
        if draws := stateful_draws(self.graph):
            self._warn(
                f"the task draws with tf.random ({', '.join(sorted(draws))}), which a resume "
                "cannot repeat; use keras.random, or draw in Data.map"
            )
        return program

    def _trace(self, program: _Program, batch: Nest, inputs: tf.Tensor) -> Nest:
        goals = program.goals
        votes, rates = tf.split(inputs, [inputs.shape[0] - len(goals), len(goals)])
        groups = self._exchange.groups if self.tactics.overlap else None
        share = self._gradients(batch, goals, self.tactics.xla, groups)
        program.names = share.names
        variables = self._variables(goals, list(share.gradients))
        shapes = [tf.TensorShape(variable.shape) for variable in variables]
        own = tf.nest.flatten(list(share.gradients.values()), expand_composites=True)
        with tf.control_dependencies([*own, _on_host(own[0]), share.sums]), tf.device("/cpu:0"):
            arrived = self._arrived.assign(_now())

        control = tf.concat([tf.reshape(share.sums, [-1]), votes], 0)
        gradients = list(share.gradients.values())
        if not self.tactics.overlap:
            with tf.control_dependencies([arrived]):
                gradients = list(map(tf.identity, gradients))
        summed, control = self._exchange(gradients, shapes, control)
        with tf.control_dependencies([*summed, control]), tf.device("/cpu:0"):
            exchanged = _now()
        with tf.control_dependencies([exchanged]):  # or the update may come first, and be timed too
            loss = control[0]

        scale = self._update.scale.value.read_value() if self._update.scale else 1.0
        update = partial(self._update, goals=goals)
        if self.tactics.fused_update:
            update = graph(update, xla=True)
        norms, finite = update(dict(zip(share.gradients, summed, strict=True)), loss, rates)
        own_finite = tf.cond(finite, lambda: True, lambda: _all_finite([share.sums[0], *own]))
        self._counter.assign_add(1)
        flags = (finite, own_finite, scale, arrived, exchanged)
        parts = [tf.stack([tf.cast(flag, tf.float64) for flag in flags]), norms, control]
        report = tf.concat([tf.cast(part, tf.float64) for part in parts], 0)
        kept = zip(share.gradients, variables, summed, strict=True) if self._keep_gradients else ()
        return report, ({self._tag(name, v): gradient for (name, _), v, gradient in kept}, scale)

    def _tag(self, objective: str, variable: Any) -> str:
        key = self._state.key(variable).removeprefix(MODEL)
        return f"{objective}/{key}" if len(self._goals) > 1 else key

    def _variables(self, goals: Sequence[Goal], keys: list[tuple[str, int]]) -> list[Any]:
        variables = {(g.name, n): v for g in goals for n, v in enumerate(g.variables)}
        for goal in goals:
            if not any(name == goal.name for name, _ in keys):
                raise UsageError(f"the loss of {goal.name} depends on none of its variables")
        if idle := [self._state.key(variables[key]) for key in sorted(variables.keys() - keys)]:
            more = f" and {len(idle) - 3} more" if idle[3:] else ""
            self._warn(f"no gradient reaches {', '.join(idle[:3])}{more}")
        return [variables[key] for key in keys]

    def _read(
        self, program: _Program, result: tf.Tensor, step: int, rates: list[float], began: float
    ) -> Report:
        finite, own_finite, scale, arrived, exchanged, *rest = result.numpy().tolist()
        norms, control = rest[: len(rates)], rest[len(rates) :]
        sums = {name: control[2 * n : 2 * n + 2] for n, name in enumerate(program.names)}
        latest = {}
        for goal, rate, norm in zip(program.goals, rates, norms, strict=True):
            suffix = f"_{goal.name}" if len(self._goals) > 1 else ""
            if goal is self._goals[0]:
                latest["lr"] = rate
            latest[f"lr{suffix}"] = rate
            sums[f"grad_norm{suffix}"] = [norm, 1] if finite else [0, 0]
        problem = None if finite else "a gradient"
        if self._update.scale:
            latest["loss_scale"] = scale
            sums["skipped"] = [1 - finite, 1]
            problem = problem if scale <= 1 else None  # a smaller scale may yet absorb it
        if not math.isfinite(control[0]):
            problem = "the loss"
        votes = np.array(control[2 * len(program.names) :])
        seconds = (arrived - began, exchanged - arrived)
        return Report(step, votes, sums, latest, problem, not own_finite, *seconds)


def _now() -> tf.Tensor:
    """With deterministic kernels, TensorFlow refuses its own clock. No result depends on it."""
    if is_op_determinism_enabled():
        return tf.ensure_shape(tf.numpy_function(time.time, [], tf.float64), [])
    return tf.timestamp()


def _on_host(tensor: tf.Tensor) -> tf.Tensor:
    """A GPU's operation counts as done once it is queued. Only a value that arrives has been."""
    one = tf.reshape(tensor, [-1])[:1]
    with tf.device("/cpu:0"):
        return tf.negative(one)


def _all_finite(tensors: list[tf.Tensor]) -> tf.Tensor:
    floats = [tensor for tensor in tensors if tensor.dtype.is_floating]
    return tf.reduce_all([tf.reduce_all(tf.math.is_finite(tensor)) for tensor in floats])
