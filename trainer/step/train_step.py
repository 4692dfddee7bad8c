"""Joins gradients, exchange and update into one compiled step.

Votes and metric sums ride with the gradients, so an ordinary step has no other collective. On a GPU
it returns once it is queued. Reading a GPU's tensor would wait for all that is queued there, so
each step brings the report of the one before it to the host.
"""

import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf

from ringleader.configs.errors import ApiError
from ringleader.trainer.checkpoint.formats.patterns import outline
from ringleader.trainer.checkpoint.snapshot import MODEL
from ringleader.trainer.compat.tf_internals import flat_caller
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.distributed.exchange import Exchange
from ringleader.trainer.distributed.world import World
from ringleader.trainer.step.clock import HostValue, when_computed, when_queued
from ringleader.trainer.step.commit import Commit
from ringleader.trainer.step.compile_plan import CompilePlan
from ringleader.trainer.step.finite import all_finite, all_finite_unless
from ringleader.trainer.step.gradients.stage import GradientStage
from ringleader.trainer.step.report import Report
from ringleader.trainer.step.update.objectives import ObjectiveState, while_frozen
from ringleader.trainer.step.update.stage import UpdateStage
from ringleader.trainer.step.xla import explain_refusal
from ringleader.trainer.tracing import graph, stateful_draws

# To time its parts, a step must wait for the GPU. The others are taken to last as long.
_TIMED_EVERY = 25


@dataclass
class _Program:
    """The step for one set of objectives that are due and one shape of batch, timed or not."""

    objectives: tuple[ObjectiveState, ...]
    timed: bool
    xla: bool
    call: Callable[[Sequence[tf.Tensor]], Any] = field(init=False)
    names: list[str] = field(default_factory=list)


@dataclass
class _Running:
    """A step that may still be running."""

    report: np.ndarray | None = None  # once it has been brought to the host


class TrainStep:
    def __init__(
        self,
        gradients: GradientStage,
        exchange: Exchange,
        update: UpdateStage,
        world: World,
        plan: CompilePlan,
        keep_gradients: bool,
        warn: Callable[[str], None],
        shared_spec: Callable[[Nest], Nest | None] | None = None,
    ) -> None:
        """Batches that have a `shared_spec` share one program, which XLA does not compile."""
        self._shared_spec = shared_spec
        self.plan = plan
        self.graph: tf.Graph | None = None
        self.commit = Commit(update, world)
        self._gradients, self._exchange, self._update = gradients, exchange, update
        self._objectives, self._state = update.objectives, update.state
        self._while_frozen = cache(partial(while_frozen, update.objectives, update.freezing))
        per_epoch = update.objectives[0].rate.per_epoch
        self.epochs_at: Callable[[int], Fraction] = lambda step: step / per_epoch
        self._keep_gradients = keep_gradients
        self._kept: tuple[dict[str, tf.Tensor], tf.Tensor | float] = ({}, 1.0)
        self._world = world
        self._warn = cache(warn)  # every program would say the same
        self._programs: dict[tuple[object, ...], _Program] = {}
        self._on_gpu = bool(tf.config.list_logical_devices("GPU"))
        self._last = _Running()
        self._all_finite = graph(all_finite, xla=True)
        self._calls = 0
        self._seconds = (0.0, 0.0)  # to compute and to exchange, as last timed
        # Not a result of the function, which would wait for the stamps, and so for the GPU.
        self._report = tf.Variable([0.0], dtype=tf.float64, shape=[None], trainable=False)
        self._arrived = HostValue()
        self._news = HostValue()  # three times, and the report of the step before
        with tf.device("/cpu:0"):
            self._token = tf.constant(0)

    def __call__(self, batch: Nest, step: int, votes: np.ndarray) -> Callable[[], Report]:
        """Start the step after `step` complete ones. Calling the result waits for its report."""
        epochs = self.epochs_at(step)
        active = self._while_frozen(self._update.freezing.at(step, epochs))
        objectives = tuple(objective for objective in active if step % objective.every == 0)
        rates = [objective.rate(step, epochs) for objective in objectives]
        inputs = tf.constant(np.concatenate([votes, rates], dtype=np.float32))
        tensors = [*tf.nest.flatten(batch), inputs, self._token]
        timed = not self._on_gpu or self._calls < 2 or self._calls % _TIMED_EVERY == 0
        self._calls += 1
        spec = self._shared_spec(batch) if self._shared_spec else None
        key = (objectives, timed, *(tuple(x.shape) for x in (tensors if spec is None else ())))
        if known := key in self._programs:
            self._world.heartbeat.beat("computing a step")
        else:
            self._world.heartbeat.beat("compiling the step", patient=True)
            self._world.heartbeat.compiled = True
            new = _Program(objectives, timed, self.plan.xla and spec is None)
            self._programs[key] = self._compile(new, batch if spec is None else spec, inputs)
        program, began = self._programs[key], time.time()
        self._world.at_exchange = lambda: bool(self._arrived.read() > began)
        self._kept = ({}, 1.0)
        try:
            result, kept = program.call(tensors)
        except tf.errors.InvalidArgumentError as error:
            explain_refusal(error)
            raise
        self._kept = kept or self._kept
        self._world.at_exchange = None
        news = self._news.read() if result is None else result.numpy()
        self._last.report, self._last = news[3:], _Running()
        if timed and known:
            started, arrived, exchanged = news[:3].tolist()
            self._seconds = (arrived - (started or began), exchanged - arrived)
        return partial(self._read, program, self._last, step + 1, rates, self._seconds)

    @property
    def message_bytes(self) -> list[int]:
        return self._exchange.message_bytes

    def last_gradients(self) -> Iterator[tuple[str, np.ndarray]]:
        """The last step's averaged gradients before clipping, if they are being kept."""
        gradients, scale = self._kept
        return ((tag, gradient.numpy() / float(scale)) for tag, gradient in gradients.items())

    def _compile(self, program: _Program, batch: Nest, inputs: tf.Tensor) -> _Program:
        if program.objectives[0].frozen and not self._programs:
            graph(self._foresee_thaw).get_concrete_function(batch)
        arguments = (batch, inputs, self._token)
        function = graph(partial(self._trace, program)).get_concrete_function(*arguments)
        program.call, self.graph = flat_caller(function), function.graph
        if draws := stateful_draws(self.graph):
            self._warn(
                f"the task draws with tf.random ({', '.join(sorted(draws))}), which a resume "
                "cannot repeat; use keras.random, or draw in Data.map"
            )
        return program

    def _foresee_thaw(self, batch: Nest) -> None:
        """A rescue must keep the statistics that only later steps will move."""
        gradients = self._gradients(batch, self._objectives, False).gradients
        self._expect(self._variables(self._objectives, list(gradients)), ())

    def _expect(self, trained: list[Any], frozen: Collection[str]) -> None:
        """Take note of what the pass that was just traced assigns to."""
        written, alike = (micro := self._gradients.micro_batch).written, micro.written_alike
        self.commit.expect(written, alike, sum(math.prod(x.shape) * 4 for x in trained))
        names = (self._state.key(x).removeprefix(MODEL) for x in (*written, *alike))
        if moved := [name for name in names if name in frozen]:
            self._warn(f"train.freeze cannot hold {outline(moved)}, to which loss() assigns")

    def _trace(self, program: _Program, batch: Nest, inputs: tf.Tensor, token: tf.Tensor) -> Nest:
        objectives = program.objectives
        votes, rates = tf.split(inputs, [inputs.shape[0] - len(objectives), len(objectives)])
        last, started = self._report.read_value(), np.float64(0)
        if self._on_gpu:
            # A copy in either direction waits for all that is queued, so the copies come first.
            with tf.device("/cpu:0"):
                last = tf.math.maximum(last, last)  # an Identity could be moved to the GPU
            started = when_computed([last])
            with tf.control_dependencies([started, votes]):
                batch = tf.nest.map_structure(tf.identity, batch)
        groups = self._exchange.groups if self.plan.overlap else None
        # What a skipped step has changed is taken back. Reads that nothing needs are pruned.
        unreplicated = self._state.unreplicated() if self.commit.tolerated else []
        before = {id(variable): variable.value() for variable in unreplicated}
        local = self._gradients(batch, objectives, program.xla, groups)
        written, alike = (micro := self._gradients.micro_batch).written, micro.written_alike
        program.names = local.names
        variables = self._variables(objectives, list(local.gradients))
        shapes = [tf.TensorShape(variable.shape) for variable in variables]
        own = tf.nest.flatten(list(local.gradients.values()), expand_composites=True)
        # What is kept for finding the rank at fault. A sum is finite only if all its terms are.
        suspects = [tf.reduce_sum(x) if self._exchange.would_overwrite(x) else x for x in own]
        computed = [*suspects, local.sums]
        if program.timed:
            gate = arrived = self._arrived.assign(when_computed(computed))
        else:
            gate, queued = when_queued(computed, token)
            arrived = self._arrived.assign(queued)

        control = tf.concat([tf.reshape(local.sums, [-1]), votes], 0)
        gradients = list(local.gradients.values())
        if not self.plan.overlap:
            with tf.control_dependencies([gate]):
                gradients = list(map(tf.identity, gradients))
        self._expect(variables, objectives[0].frozen)
        with tf.control_dependencies([local.sums]):
            riders = self.commit.outgoing()
        summed, (control, *riders) = self._exchange(gradients, shapes, [control, *riders])
        exchanged = [when_computed([*summed, control])] if program.timed else []
        with tf.control_dependencies(exchanged):  # or the update may come first, and be timed too
            loss = control[0]

        with tf.device("/cpu:0"):
            times = tf.stack([started, tf.reshape(arrived, []), *(exchanged or [np.float64(0)])])
            news = tf.concat([times, last], 0)
            if self._on_gpu:
                self._news.assign(news)

        scale = self._update.scale.value.read_value() if self._update.scale else 1.0
        scaled = self._update.scale is not None
        by_key = dict(zip(local.gradients, summed, strict=True))
        if self._update.after_step:
            self._update.after_step.level(written)
        overflowed = self.commit.overflowed(riders)
        with self.commit.updating(summed, loss, riders, overflowed) as (loss, conclude):
            norms, finite = self._update(by_key, loss, rates, objectives, self.plan.fusion)
            # A smaller loss scale may yet absorb an overflow of the gradients.
            problem = ~finite & ((scale <= 1) | ~tf.math.is_finite(loss)) if scaled else ~finite
            for variable in (x for x in (*written, *alike) if id(x) in before):
                variable.assign(tf.where(problem, before[id(variable)], variable))
            conclude(problem, self._gradients.counter.assign_add(1))
        suspects.append(local.sums[0])
        if self._on_gpu and self.plan.fusion.update:  # a branch would wait for its condition
            own_finite = self._all_finite(suspects)
        else:
            own_finite = all_finite_unless(finite, suspects)
        flags = tf.stack([tf.cast(x, tf.float64) for x in (finite, own_finite, overflowed, scale)])
        self._report.assign(tf.concat([tf.cast(x, tf.float64) for x in (flags, norms, control)], 0))
        kept = zip(local.gradients, variables, summed, strict=True) if self._keep_gradients else ()
        tagged = {self._tag(name, v): gradient for (name, _), v, gradient in kept}
        return None if self._on_gpu else news, (tagged, scale) if tagged else None

    def _tag(self, name: str, variable: Any) -> str:
        key = self._state.key(variable).removeprefix(MODEL)
        return f"{name}/{key}" if len(self._objectives) > 1 else key

    def _variables(
        self, objectives: Sequence[ObjectiveState], keys: list[tuple[str, int]]
    ) -> list[Any]:
        variables = {(g.name, n): v for g in objectives for n, v in enumerate(g.variables)}
        for objective in objectives:
            if not any(name == objective.name for name, _ in keys):
                raise ApiError(f"the loss of {objective.name} depends on none of its variables")
        if idle := [self._state.key(variables[key]) for key in sorted(variables.keys() - keys)]:
            more = f" and {len(idle) - 3} more" if idle[3:] else ""
            self._warn(f"no gradient reaches {', '.join(idle[:3])}{more}")
        return [variables[key] for key in keys]

    def _read(
        self,
        program: _Program,
        started: _Running,
        step: int,
        rates: list[float],
        seconds: tuple[float, float],
    ) -> Report:
        report = self._report.numpy() if started.report is None else started.report
        finite, own_finite, overflowed, scale, *rest = report.tolist()
        norms, control = rest[: len(rates)], rest[len(rates) :]
        sums = {name: control[2 * n : 2 * n + 2] for n, name in enumerate(program.names)}
        latest = {}
        for objective, rate, norm in zip(program.objectives, rates, norms, strict=True):
            suffix = f"_{objective.name}" if len(self._objectives) > 1 else ""
            if objective.name == self._objectives[0].name:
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
        elif overflowed:
            problem = "a statistic that loss() updates, such as a batch norm's variance,"
            own_finite = self._world.rank != 0
        votes = np.array(control[2 * len(program.names) :])
        return Report(step, votes, sums, latest, problem, not own_finite, *seconds)
