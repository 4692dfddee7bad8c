"""Which stages of the step XLA compiles, and whether the exchange overlaps the backward pass.

Each choice changes a result's last bits. So wherever an exact repeat is promised, on a CPU or with
train.deterministic, it follows from the model by a rule. Otherwise it is timed.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from ringleader.configs.schema import Config
from ringleader.trainer.comm.world import World
from ringleader.trainer.data.order import training_positions
from ringleader.trainer.model import Model
from ringleader.trainer.process.runtime import Runtime
from ringleader.trainer.step.forward import graph

# On a CPU, oneDNN's convolutions and products beat XLA's. But an optimizer is a dozen passes over
# each weight, which XLA fuses into one; from this many weights on, that repays the compile.
FUSED_UPDATE_WEIGHTS = 1_000_000
_TRIAL_STEPS = 5


@dataclass(frozen=True)
class Tactics:
    xla: bool  # for the gradients
    fused_update: bool
    overlap: bool


def choose_tactics(
    config: Config,
    model: Model,
    runtime: Runtime,
    earlier_xla: bool | None,
    warn: Callable[[str], None],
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
    weights = sum(math.prod(v.shape) for goal in model.goals for v in goal.variables)
    fused = runtime.on_gpu or weights >= FUSED_UPDATE_WEIGHTS if train.xla == "auto" else train.xla
    overlap = config.allreduce.overlap
    if overlap == "auto":
        # Within one host the exchange is short. On a CPU it needs the very core that computes, and
        # XLA would lose more by being cut into stages.
        overlap = len(set(runtime.hosts)) > 1 or (runtime.on_gpu and not xla)
    return Tactics(xla, fused, overlap and runtime.world.size > 1)


def xla_wins(
    model: Model, world: World, batch_size: int, timed: bool, warn: Callable[[str], None]
) -> bool:
    """A collective that leaves the state as it was. Untimed, XLA wins if it can compile at all."""
    world.pulse.beat("trying XLA", patient=True)
    positions = next(training_positions(0, batch_size, model.own))
    (batch,) = model.feed.batches([positions], len(positions))
    statistics = [(variable, variable.read_value()) for variable in model.state.unreplicated()]

    def seconds(xla: bool) -> float:
        def gradients(batch: object) -> object:
            return list(model.gradients(batch, model.goals, xla).gradients.values())

        function, times = graph(gradients), []
        try:
            for _ in range(1 + _TRIAL_STEPS * timed):
                began = time.perf_counter()
                function(batch)
                tf.test.experimental.sync_devices()
                times.append(time.perf_counter() - began)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
            if xla:
                warn(f"XLA cannot compile this task: {error.message.strip().splitlines()[-1]}")
            return math.inf
        except tf.errors.ResourceExhaustedError:
            return math.inf
        finally:
            for variable, value in statistics:
                variable.assign(value)
        return min(times)

    with_xla = max(world.all_gather(seconds(True)))
    if not timed or with_xla == math.inf:
        return with_xla < math.inf
    return with_xla < max(world.all_gather(seconds(False)))
