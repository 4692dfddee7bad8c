"""Which stages of the step XLA compiles, and whether the exchange overlaps the backward pass.

Each choice changes a result's last bits. So wherever an exact repeat is promised, on a CPU or with
train.deterministic, it follows from the model by a rule. Otherwise it is timed.
"""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from ringleader.configs.schema import Config
from ringleader.trainer.comm.world import World
from ringleader.trainer.compat.keras_internals import raw
from ringleader.trainer.data.order import training_positions
from ringleader.trainer.model import Model
from ringleader.trainer.process.devices import copied_ahead
from ringleader.trainer.process.failures import summary
from ringleader.trainer.process.runtime import Runtime
from ringleader.trainer.step.forward import graph
from ringleader.trainer.step.update import Fusion
from ringleader.trainer.step.xla import adds_up, is_tuned_by_each_rank

# On a CPU, oneDNN's convolutions and products beat XLA's. But an optimizer is a dozen passes over
# each weight, which XLA fuses into one; from this many weights on, that repays the compile.
FUSED_UPDATE_WEIGHTS = 1_000_000
_TRIAL_STEPS = 5

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Tactics:
    xla: bool  # for the gradients
    fusion: Fusion
    overlap: bool


def choose_tactics(
    config: Config, model: Model, runtime: Runtime, earlier_xla: bool | None, warn: Warn
) -> Tactics:
    """A collective."""
    train = config.train
    if model.synchronised:  # a collective cannot be compiled
        if train.xla is True:
            warn("train.xla is off for the gradients, because batch norm is synchronised")
        xla = False
    elif train.xla != "auto":
        xla = train.xla
    elif earlier_xla is not None:
        xla = earlier_xla
    else:
        batch_size, timed = train.batch_size, not train.deterministic
        xla = runtime.on_gpu and xla_wins(model, runtime.world, batch_size, timed, warn)
    overlap = config.allreduce.overlap
    if overlap == "auto":
        # Stages must store what one compiled function need not, so a job that fits on one host
        # might not fit on two. Within a host, the exchange needs the very core that computes.
        overlap = not xla and (runtime.on_gpu or len(set(runtime.hosts)) > 1)
    fusion = _choose_fusion(config, model, runtime, warn)
    return Tactics(xla, fusion, overlap and runtime.world.size > 1)


def xla_wins(model: Model, world: World, batch_size: int, timed: bool, warn: Warn) -> bool:
    """A collective that leaves the state as it was. Untimed, XLA wins if it can compile at all."""
    world.pulse.beat("trying XLA", patient=True)
    positions = next(training_positions(0, batch_size, model.own))
    (batch,) = copied_ahead(model.feed.batches([positions], len(positions)))

    def trial(xla: bool) -> tuple[float, str]:
        def gradients(batch: object) -> object:
            return list(model.gradients(batch, model.goals, xla).gradients.values())

        calls = 1 + _TRIAL_STEPS * timed
        return _try(world, graph(gradients), [batch], calls, model.state.unreplicated())

    with_xla, refusal = trial(True)
    if refusal:
        warn(f"XLA cannot compile this task, so its steps will be slower: {refusal}")
    return not refusal and (not timed or with_xla < trial(False)[0])


def _choose_fusion(config: Config, model: Model, runtime: Runtime, warn: Warn) -> Fusion:
    asked, world = config.train.xla, runtime.world
    variables = [raw(variable) for goal in model.goals for variable in goal.variables]
    if not runtime.on_gpu:
        large = sum(math.prod(variable.shape) for variable in variables) >= FUSED_UPDATE_WEIGHTS
        fused = large if asked == "auto" else asked
        return Fusion(fused, fused)
    if asked is False:
        return Fusion(False, False)
    if elsewhere := [variable for variable in variables if "GPU" not in variable.device]:
        warn(f"the update runs without XLA, because {model.state.key(elsewhere[0])} is on the CPU")
        return Fusion(False, False)

    zeros = {(g.name, n): tf.zeros_like(v) for g in model.goals for n, v in enumerate(g.variables)}
    rates, fusion = tf.zeros([len(model.goals)]), Fusion(True, True)
    if is_tuned_by_each_rank(world.size, runtime.on_gpu):
        # Replicas stay the same only if all that reaches a weight is the same to the last bit.
        traced = model.update.compiled(zeros, rates, tf.constant(0.0), rates, model.goals)
        fusion = Fusion(not any(goal.clip_norm for goal in model.goals), not adds_up(traced.graph))
        if not fusion.update:
            warn(
                "the update runs without XLA, because this optimizer sums over a weight, which XLA "
                "does in another order on each GPU; with train.deterministic it is compiled"
            )

    def skipped_update(gradients: Any) -> Any:
        return model.update(gradients, tf.constant(math.nan), rates, model.goals, fusion)

    world.pulse.beat("trying XLA", patient=True)
    scale = [x for key, x in model.state.variables.items() if key.startswith("loss_scale/")]
    if refusal := _try(world, graph(skipped_update), [zeros], 1, scale)[1]:
        warn(f"XLA cannot compile the update, so its steps will be slower: {refusal}")
    return Fusion(False, False) if refusal else fusion


def _try(
    world: World, function: Any, arguments: list[Any], calls: int, moved: Iterable[tf.Variable]
) -> tuple[float, str]:
    """The slowest rank's best time, and why any rank could not run it. `moved` are put back."""
    before = [(variable, variable.read_value()) for variable in moved]
    times, refusal = [], ""
    try:
        for _ in range(calls):
            began = time.perf_counter()
            function(*arguments)
            tf.test.experimental.sync_devices()
            times.append(time.perf_counter() - began)
    except tf.errors.OpError as error:
        times, refusal = [math.inf], summary(error)
    finally:
        for variable, value in before:
            variable.assign(value)
    seconds, refusals = zip(*world.all_gather((min(times), refusal)), strict=True)
    return max(seconds), next(filter(None, refusals), "")
