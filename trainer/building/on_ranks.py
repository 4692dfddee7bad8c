"""A built task joined to the other ranks: its step, and this rank's share of each batch."""

from collections import deque
from collections.abc import Callable, Iterator

from ringleader.configs.loader import Loaded
from ringleader.configs.schema import Config
from ringleader.trainer.building.built_task import BuiltTask
from ringleader.trainer.control.tolerance import Tolerance
from ringleader.trainer.data.faults import Fault
from ringleader.trainer.data.sampling.padding import ShapeCount, StepShapes, padded_globally
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.distributed.exchange import Exchange
from ringleader.trainer.process.devices import check_devices, copied_ahead
from ringleader.trainer.process.runtime import Runtime, keep_freed_memory
from ringleader.trainer.step.compile_plan import choose_plan, xla_wins
from ringleader.trainer.step.gradients.batch_norm import synchronise
from ringleader.trainer.step.train_step import TrainStep


def build_on_ranks(
    loaded: Loaded, runtime: Runtime, warn: Callable[[str], None], scored: Loaded | None = None
) -> BuiltTask:
    world = runtime.world
    check_devices(world.all_gather(runtime.on_gpu), runtime.collectives.for_gpus, warn)
    world.heartbeat.beat("building the task", patient=True)
    built = BuiltTask(loaded, world.rank, world.size, runtime.threads, runtime.collectives, scored)
    for text in built.warnings:
        warn(text)
    for layer in built.synchronised:
        synchronise(layer, runtime.collectives)
    return built


def make_step(
    config: Config,
    built: BuiltTask,
    runtime: Runtime,
    xla: bool | None,
    warn: Callable[[str], None],
) -> TrainStep:
    """A collective. `xla` is an earlier attempt's choice, if there is one to keep."""
    world, train = runtime.world, config.train

    def auto() -> bool:
        if xla is not None or not runtime.on_gpu:
            return bool(xla)
        world.heartbeat.beat("trying XLA", patient=True)
        (batch,) = copied_ahead(iter([built.first_batch()]))
        batch = _as_in_one_process(batch, built, runtime)
        return xla_wins(built.gradients, built.update, batch, world, not train.deterministic, warn)

    exchange = Exchange(runtime.collectives, runtime.on_gpu, config.allreduce.compression)
    plan = choose_plan(config, built.update, runtime, bool(built.synchronised), auto, warn)
    keep_gradients = config.log.histograms is not None
    shapes: Callable[[Nest], Nest | None] | None = None
    if built.feed.pads:
        shapes = StepShapes(
            built.feed.spec(len(built.own)), built.feed.multiple or 1, plan.xla, warn
        )
    elif len(built.own) == 1:
        shapes = ShapeCount(warn)
    gradients, update = built.gradients, built.update
    return TrainStep(gradients, exchange, update, world, plan, keep_gradients, warn, shapes)


def training_batches(
    built: BuiltTask,
    runtime: Runtime,
    position: int,
    done: int = 0,
    tolerance: Tolerance | None = None,
) -> Iterator[Nest]:
    """After so many examples and steps. Taking a batch may be a collective.

    Bad examples count as their batch is taken, and not as it is read ahead.
    """
    heartbeat = runtime.world.heartbeat
    heartbeat.beat("reading its first batch", patient=True)
    heartbeat.at_work = True
    faults: deque[list[Fault]] = deque()
    for step, batch in enumerate(copied_ahead(built.batches(position, faults.append)), done + 1):
        if step == done + 1:
            keep_freed_memory()  # TensorFlow's first generator dataset undoes it
        met = [fault.example for fault in faults.popleft()]
        if tolerance:
            tolerance.pass_over(step, met)
        yield _as_in_one_process(batch, built, runtime)
        heartbeat.beat("reading its input")


def _as_in_one_process(share: Nest, built: BuiltTask, runtime: Runtime) -> Nest:
    """For padded data, a collective."""
    return padded_globally(share, runtime.world.all_gather) if built.feed.pads else share
