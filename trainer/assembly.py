"""From a config to everything that the loop drives."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from ringleader.configs.loader import Loaded
from ringleader.configs.schema import Train
from ringleader.trainer.attempt import Attempt
from ringleader.trainer.comm.exchange import Exchange
from ringleader.trainer.comm.world import World
from ringleader.trainer.data.order import training_positions
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.model import Model
from ringleader.trainer.profiling import Profiler
from ringleader.trainer.record.recorder import Earlier, Recorder
from ringleader.trainer.runtime import Runtime
from ringleader.trainer.state.warm_start import warm_start
from ringleader.trainer.step.batch_norm import synchronise
from ringleader.trainer.step.compiler import Step
from ringleader.trainer.summaries import Summaries
from ringleader.trainer.validation import Scoring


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
    world.pulse.beat("building the task", patient=True)
    model = Model(loaded, world.rank, world.size, runtime.threads)
    for layer in model.synchronised:
        synchronise(layer, runtime.collectives)

    load_other = partial(warm_start, loaded, model.state, model.inventory, recorder.say)
    attempt = Attempt(config, runtime, recorder, model.state, model.examples, load_other)
    model.task.step.assign(attempt.step)
    exchange = Exchange(runtime.collectives, runtime.on_gpu, config.allreduce.compression)
    xla = _use_xla(config.train, model, runtime, recorder, earlier)
    step = Step(model, exchange, world, xla, config.log.histograms is not None, recorder.warn)
    training = Training(
        attempt,
        _batches(model, world, attempt.position, config.train.batch_size),
        step,
        Scoring(config, world, attempt, model.splits, model.update.average),
        Summaries(config, model, attempt, step),
        Profiler(config.log.profile, attempt, runtime.collectives),
    )
    attempt.begin(xla)
    return training


def _use_xla(
    train: Train, model: Model, runtime: Runtime, recorder: Recorder, earlier: Earlier
) -> bool:
    if model.synchronised:  # a collective cannot be compiled
        if train.xla is True:
            recorder.warn("train.xla is off, because batch norm is synchronised")
        return False
    if train.xla == "auto":
        return runtime.on_gpu if earlier.xla is None else earlier.xla
    return train.xla


def _batches(model: Model, world: World, position: int, batch_size: int) -> Iterator[Nest]:
    world.pulse.beat("reading its first batch", patient=True)
    plan = training_positions(position, batch_size, model.own)
    for batch in model.feed.batches(plan, len(model.own)):
        yield batch
        world.pulse.beat("reading its input")
