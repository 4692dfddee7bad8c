"""From a config to everything that the loop drives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from ringleader.configs.loader import Loaded
from ringleader.configs.schema import Config
from ringleader.trainer.attempt import Attempt
from ringleader.trainer.comm.exchange import Exchange
from ringleader.trainer.data.order import training_positions
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.model import Model
from ringleader.trainer.process.devices import check_devices, copied_ahead
from ringleader.trainer.process.runtime import Runtime
from ringleader.trainer.profiling import Profiler
from ringleader.trainer.record.recorder import Earlier, Recorder
from ringleader.trainer.scores.validation import Scoring
from ringleader.trainer.state.warm_start import warm_start
from ringleader.trainer.step.batch_norm import synchronise
from ringleader.trainer.step.compiler import Step
from ringleader.trainer.step.tactics import choose_tactics
from ringleader.trainer.summaries import Summaries


@dataclass(frozen=True)
class Training:
    attempt: Attempt
    batches: Iterator[Nest]
    step: Step
    scoring: Scoring
    summaries: Summaries
    profiler: Profiler


def assemble(loaded: Loaded, runtime: Runtime, recorder: Recorder, earlier: Earlier) -> Training:
    config, world = loaded.config, runtime.world
    model = make_model(loaded, runtime, recorder.warn)
    step = make_step(config, model, runtime, earlier.xla, recorder.warn)
    if step.tactics.xla:
        for scorer in (*model.splits.validation.values(), *model.splits.test.values()):
            scorer.use_xla(recorder.warn)
    load_other = partial(warm_start, loaded, model.state, model.inventory, recorder.say)
    attempt = Attempt(config, runtime, recorder, model.state, model.examples, load_other)
    model.task.step.assign(attempt.step)
    training = Training(
        attempt,
        training_batches(model, runtime, attempt.position, config.train.batch_size),
        step,
        Scoring(config, world, attempt, model.splits, model.update.average),
        Summaries(config, model, attempt, step),
        Profiler(config.log.profile, attempt, runtime.collectives),
    )
    attempt.begin(step.tactics.xla)
    return training


def make_model(loaded: Loaded, runtime: Runtime, warn: Callable[[str], None]) -> Model:
    world = runtime.world
    check_devices(world.all_gather(runtime.on_gpu), runtime.collectives.for_gpus, warn)
    world.pulse.beat("building the task", patient=True)
    model = Model(loaded, world.rank, world.size, runtime.threads)
    for text in model.warnings:
        warn(text)
    for layer in model.synchronised:
        synchronise(layer, runtime.collectives)
    return model


def make_step(
    config: Config, model: Model, runtime: Runtime, xla: bool | None, warn: Callable[[str], None]
) -> Step:
    """`xla` is an earlier attempt's choice, if there is one to keep."""
    exchange = Exchange(runtime.collectives, runtime.on_gpu, config.allreduce.compression)
    tactics = choose_tactics(config, model, runtime, xla, warn)
    return Step(model, exchange, runtime.world, tactics, config.log.histograms is not None, warn)


def training_batches(
    model: Model, runtime: Runtime, position: int, batch_size: int
) -> Iterator[Nest]:
    pulse = runtime.world.pulse
    pulse.beat("reading its first batch", patient=True)
    plan = training_positions(position, batch_size, model.own)
    batches = model.feed.batches(plan, len(model.own))
    for batch in copied_ahead(batches):
        yield batch
        pulse.beat("reading its input")
