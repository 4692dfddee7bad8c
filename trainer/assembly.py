"""From a config to everything that the loop drives."""

from collections.abc import Iterator
from dataclasses import dataclass

from ringleader.configs.errors import suggestion
from ringleader.configs.loader import Loaded
from ringleader.trainer.attempt import Attempt
from ringleader.trainer.comm.exchange import Exchange
from ringleader.trainer.data.feed import Feed
from ringleader.trainer.data.order import share, training_positions
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.loading import build, make_task, read_split
from ringleader.trainer.record.recorder import Earlier, Recorder
from ringleader.trainer.runtime import Runtime
from ringleader.trainer.scoring import Scorer
from ringleader.trainer.state.variables import State
from ringleader.trainer.step.batch_norm import synchronise, synchronised_layers
from ringleader.trainer.step.compiler import Step
from ringleader.trainer.step.forward import Draws
from ringleader.trainer.step.gradients import GradientStage
from ringleader.trainer.step.objectives import make_goals
from ringleader.trainer.step.update import UpdateStage
from ringleader.trainer.validation import Scoring


class Model:
    """A task with its data, state and stages, before any other rank is involved."""

    def __init__(self, loaded: Loaded, rank: int, size: int, threads: int) -> None:
        config, train = loaded.config, loaded.config.train
        loaded.check_ranks(size)
        self.own = share(train.batch_size, rank, size)
        self.task = task = make_task(loaded)
        data = read_split(task, "train", required=True)
        assert data is not None
        self.feed = Feed(data, "train", config.seed, True, threads, (rank, size))
        self.inventory = inventory = build(task, self.feed)
        self.examples = {"train": len(data)}

        self.synchronised = synchronised_layers(inventory.layers.values(), train.sync_batch_norm)
        if (
            self.synchronised
            and (train.max_micro_batch or train.batch_size) * size < train.batch_size
        ):
            raise loaded.document.error(
                ("train", "max_micro_batch"),
                "synchronised batch norm needs the whole batch at once, so it cannot accumulate",
            )
        self.state = State(inventory.weights)
        self.goals = make_goals(task, inventory, loaded, len(data))
        self.update = UpdateStage(self.state, self.goals, train)
        scale = self.update.scale.value if self.update.scale else None
        draws = Draws(inventory, config.seed, rank, training=True)
        self.gradients = GradientStage(task, inventory, train, draws, scale)

        self.scorers: dict[str, Scorer] = {}
        draws = Draws(inventory, config.seed, rank, training=False)
        for split in ("validation", "test") if config.validation.every else ("test",):
            if (held_out := read_split(task, split, required=False)) is not None:
                feed = Feed(held_out, split, config.seed, False, threads, (rank, size))
                self.scorers[split] = Scorer(task, feed, config, size, draws)
                self.examples[split] = len(held_out)
        if tracked := self.scorers.get("validation"):
            metric, measured = config.validation.metric, tracked.measured
            if metric not in measured.metrics and not metric.startswith(tuple(measured.whole)):
                hint = suggestion(metric, [*measured.metrics, *measured.whole])
                raise loaded.document.error(("validate", "metric"), f"no such metric; {hint}")


@dataclass(frozen=True)
class Training:
    model: Model
    runtime: Runtime
    attempt: Attempt
    step: Step
    scoring: Scoring
    batch_size: int

    def batches(self) -> Iterator[Nest]:
        own, pulse = self.model.own, self.runtime.world.pulse
        plan = training_positions(self.attempt.position, self.batch_size, own)
        pulse.beat("reading its first batch", patient=True)
        for batch in self.model.feed.batches(plan, len(own)):
            yield batch
            pulse.beat("reading its input")


def assemble(loaded: Loaded, runtime: Runtime, recorder: Recorder, earlier: Earlier) -> Training:
    config, world = loaded.config, runtime.world
    world.pulse.beat("building the task", patient=True)
    model = Model(loaded, world.rank, world.size, runtime.threads)
    for layer in model.synchronised:
        synchronise(layer, runtime.collectives)

    xla = config.train.xla
    if xla == "auto":
        xla = runtime.on_gpu if earlier.xla is None else earlier.xla
    if xla and model.synchronised:  # a collective cannot be compiled
        if config.train.xla is True:
            recorder.warn("train.xla is off, because batch norm is synchronised")
        xla = False

    attempt = Attempt(config, runtime, recorder, model.state, model.examples)
    model.task.step.assign(attempt.step)
    exchange = Exchange(runtime.collectives, runtime.on_gpu, config.allreduce.compression)
    stages = (model.gradients, exchange, model.update)
    step = Step(stages, model.goals, model.state, model.task.step, world, xla, recorder.warn)
    scoring = Scoring(config, world, attempt, model.scorers, model.update.average)
    attempt.begin(xla)
    return Training(model, runtime, attempt, step, scoring, config.train.batch_size)
