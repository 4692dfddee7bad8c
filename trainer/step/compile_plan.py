"""Which stages of the step XLA compiles, and whether the exchange overlaps the backward pass.

Each choice changes a result's last bits. So wherever an exact repeat is promised, on a CPU or with
train.deterministic, it follows from the model by a rule. Otherwise it is timed.
"""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from ringleader.cluster.guard.failures import summary
from ringleader.configs.schema import Config
from ringleader.trainer.compat.keras_internals import raw
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.distributed.world import World
from ringleader.trainer.process.runtime import Runtime
from ringleader.trainer.step.gradients.stage import GradientStage
from ringleader.trainer.step.update.stage import Fusion, UpdateStage
from ringleader.trainer.step.xla import adds_up, is_tuned_by_each_rank
from ringleader.trainer.tracing import graph

# On a CPU, oneDNN's convolutions and products beat XLA's. But an optimizer is a dozen passes over
# each weight, which XLA fuses into one; from this many weights on, that repays the calls.
FUSED_UPDATE_WEIGHTS = 1_000_000
_TRIAL_STEPS = 5

Warn = Callable[[str], None]


@dataclass(frozen=True)
class CompilePlan:
    xla: bool  # for the gradients
    fusion: Fusion
    overlap: bool


def choose_plan(
    config: Config,
    update: UpdateStage,
    runtime: Runtime,
    synchronised: bool,
    auto: Callable[[], bool],
    warn: Warn,
) -> CompilePlan:
    """A collective. `auto` decides train.xla: auto; `synchronised` is said of batch norm."""
    train = config.train
    if synchronised:  # a collective cannot be compiled
        if train.xla is True:
            warn("train.xla is off for the gradients, because batch norm is synchronised")
        xla = False
    else:
        xla = auto() if train.xla == "auto" else train.xla
    overlap = config.allreduce.overlap
    if overlap == "auto":
        # Stages must store what one compiled function need not, so a job that fits on one host
        # might not fit on two. Within a host, the exchange needs the very core that computes.
        overlap = not xla and (runtime.on_gpu or len(set(runtime.hosts)) > 1)
    fusion = _choose_fusion(config, update, runtime, warn)
    return CompilePlan(xla, fusion, overlap and runtime.world.size > 1)


def xla_wins(
    stage: GradientStage, update: UpdateStage, batch: Nest, world: World, timed: bool, warn: Warn
) -> bool:
    """A collective that leaves the state as it was. Untimed, XLA wins if it can compile at all."""

    def trial(xla: bool) -> tuple[float, str]:
        def gradients(batch: object) -> object:
            return list(stage(batch, update.objectives, xla).gradients.values())

        calls = 1 + _TRIAL_STEPS * timed
        return _try(world, graph(gradients), [batch], calls, update.state.unreplicated())

    with_xla, refusal = trial(True)
    if refusal:
        warn(f"XLA cannot compile this task, so its steps will be slower: {refusal}")
    return not refusal and (not timed or with_xla < trial(False)[0])


def repays_fusing(variables: Sequence[Any]) -> bool:
    """Whether XLA is to compile their update on a CPU."""
    return sum(math.prod(variable.shape) for variable in variables) >= FUSED_UPDATE_WEIGHTS


def _choose_fusion(config: Config, update: UpdateStage, runtime: Runtime, warn: Warn) -> Fusion:
    asked, world = config.train.xla, runtime.world
    variables = [
        raw(variable) for objective in update.objectives for variable in objective.variables
    ]
    if asked == "auto" and not runtime.on_gpu:
        asked = repays_fusing(variables)
    if asked is False:
        return Fusion(False, False)
    if update.after_step and not update.after_step.can_be_undone:
        warn("the update runs without XLA, because after_step() prints, asserts or calls Python")
        return Fusion(False, False)
    if not (runtime.on_gpu or update.after_step):
        return Fusion(True, True)
    if elsewhere := [x for x in variables if runtime.on_gpu and "GPU" not in x.device]:
        warn(f"the update runs without XLA, because {update.state.key(elsewhere[0])} is on the CPU")
        return Fusion(False, False)

    zeros = {
        (g.name, n): tf.zeros_like(v) for g in update.objectives for n, v in enumerate(g.variables)
    }
    rates, fusion = tf.zeros([len(update.objectives)]), Fusion(True, True)
    if is_tuned_by_each_rank(world.size, runtime.on_gpu):
        # Replicas stay the same only if all that reaches a weight is the same to the last bit.
        traced = update.compiled(zeros, rates, tf.constant(0.0), rates, update.objectives)
        fusion = Fusion(
            not any(objective.clip_norm for objective in update.objectives),
            not adds_up(traced.graph),
        )
        if not fusion.update:
            or_after = " or after_step()" if update.after_step else ""
            warn(
                f"the update runs without XLA, because this optimizer{or_after} sums over a "
                "weight, which XLA does in another order on each GPU; with train.deterministic it "
                "is compiled"
            )

    def skipped_update(gradients: Any) -> Any:
        return update(gradients, tf.constant(math.nan), rates, update.objectives, fusion)

    world.heartbeat.beat("trying XLA", patient=True)
    scale = [x for key, x in update.state.variables.items() if key.startswith("loss_scale/")]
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
