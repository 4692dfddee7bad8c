"""A task with its data, state and stages: all that can be made without the other ranks."""

from collections.abc import Callable, Iterator

from ringleader.configs.errors import DataError
from ringleader.configs.loader import Loaded
from ringleader.trainer.building import sampling
from ringleader.trainer.building.fingerprints import Fingerprints, fingerprints
from ringleader.trainer.building.loading import build, find_split, make_task, read_split
from ringleader.trainer.building.rate import check_rate_of
from ringleader.trainer.checkpoint.formats.patterns import outline, select
from ringleader.trainer.checkpoint.state import State
from ringleader.trainer.checkpoint.warm_start import freeze
from ringleader.trainer.data.dataset import Data
from ringleader.trainer.data.faults import Fault
from ringleader.trainer.data.feed import Feed
from ringleader.trainer.data.order import share, training_positions
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.distributed.collectives import Collectives
from ringleader.trainer.evaluation.splits import make_splits, mode_warnings
from ringleader.trainer.step.gradients.batch_norm import synchronised_layers
from ringleader.trainer.step.gradients.global_batch import BatchShare
from ringleader.trainer.step.gradients.micro_batch import MicroBatch
from ringleader.trainer.step.gradients.stage import GradientStage
from ringleader.trainer.step.seeds import RankSeeds
from ringleader.trainer.step.update.after_step import AfterStep
from ringleader.trainer.step.update.freezing import Freezing
from ringleader.trainer.step.update.objectives import make_objectives
from ringleader.trainer.step.update.stage import UpdateStage
from ringleader.trainer.task import defines


class BuiltTask:
    def __init__(
        self,
        loaded: Loaded,
        rank: int,
        size: int,
        threads: int,
        collectives: Collectives | None = None,
        scored: Loaded | None = None,
    ) -> None:
        """Without `collectives`, one of several ranks can trace its step but not take it.

        `scored` is the config to score by, if that is another.
        """
        config, train = loaded.config, loaded.config.train
        loaded.check_ranks(size)
        self._seed, self._threads, self._shard = config.seed, threads, (rank, size)
        self._allowance = config.tolerate.bad_examples
        self._data: dict[str, Data] = {}
        self._feeds: dict[str, Feed] = {}
        self._batch_size = train.batch_size
        self.own = share(train.batch_size, rank, size)
        self.rows_at_once = min(len(self.own), train.max_micro_batch or len(self.own))
        self.task = task = make_task(loaded)
        self.feed = self._feed("train", shuffled=True)
        self.inventory = inventory = build(task, lambda: self.feed.spec(2), config)
        if config.log.rate_of:
            check_rate_of(loaded, task, self.feed.spec(self.rows_at_once))
        freeze(loaded, inventory)
        self.sampling = sampling.facts(self.feed)

        self.synchronised = synchronised_layers(inventory.layers.values(), train.sync_batch_norm)
        self.accumulates = (train.max_micro_batch or train.batch_size) * size < train.batch_size
        if self.synchronised and self.accumulates:
            raise loaded.document.error(
                ("train", "max_micro_batch"),
                "gradient accumulation cannot be combined with synchronised batch normalisation, "
                "which needs the whole batch at once",
            )
        self.state = State(inventory.weights)
        freezing = Freezing(loaded, inventory)
        no_decay = select(loaded.document, ("train", "no_decay"), train.no_decay, inventory.weights)
        objectives = make_objectives(task, inventory, loaded, self.feed.count, freezing, no_decay)
        self.plateaus = {x.name: x.rate.plateau for x in objectives if x.rate.plateau}
        self.notes = freezing.describe()  # of what the patterns matched
        if spared := [name for name in inventory.weights if name in no_decay]:
            self.notes.append(f"no decay: {outline(spared, inventory.weights)}")
        seeds = RankSeeds(inventory, config.seed, rank, training=True)
        after_step = AfterStep(task, seeds, collectives) if defines(task, "after_step") else None
        self.update = UpdateStage(self.state, objectives, train, after_step, freezing)
        scale = self.update.scale.value if self.update.scale else None
        whole = BatchShare(train.batch_size, self.own, collectives, task.step)
        micro_batch = MicroBatch(
            task, inventory, whole, train.weight_decay, no_decay, seeds, scale, config.log.rate_of
        )
        self.gradients = GradientStage(micro_batch, train.max_micro_batch, self.accumulates)

        self._validation = config.validation
        self.scoring_seeds = RankSeeds(inventory, config.seed, rank, training=False)
        self.splits = make_splits(
            scored or loaded, task, self._scored_feed, size, self.scoring_seeds
        )
        if self.plateaus and not self.splits.validation:
            raise loaded.document.error(
                ("validate", "splits"),
                "the plateau schedule follows the validation scores, but nothing is validated; "
                "give the task a validation split, or name another here",
            )

    @property
    def examples(self) -> dict[str, int]:
        return {split: len(data) for split, data in self._data.items()}

    @property
    def warnings(self) -> list[str]:
        keras_2 = [
            f"{key} is a Keras 2 (tf_keras) object, and tasks are for Keras 3: its weights train "
            "and are saved, but its regularizers, add_loss, seeds, train.precision and "
            "train.sync_batch_norm do not apply; build it with `import keras`"
            for key in self.inventory.keras_2[:1]
        ]
        sampled = sampling.training_warnings(self.feed, self.splits, self._batch_size)
        return keras_2 + sampled + mode_warnings(self._validation)

    def fingerprints(self) -> Fingerprints:
        return fingerprints(self.inventory, self._feeds.values())

    def batches(self, position: int, note: Callable[[list[Fault]], object]) -> Iterator[Nest]:
        """This rank's share of each training batch, after so many examples."""
        plan = training_positions(position, self._batch_size, self.own)
        return self.feed.batches(plan, len(self.own), note)

    def first_batch(self) -> Nest:
        first = next(training_positions(0, self._batch_size, self.own))
        (batch,) = self.feed.batches([first], len(first))
        return batch

    def pictured_feed(self) -> Feed:
        """A bad example gets a stand-in: it is for scoring and training to count it."""
        split = next(iter(self.splits.validation), "train")
        return Feed(self._data[split], split, self._seed, False, allowance=1)

    def _scored_feed(self, split: str, required: bool) -> Feed | None:
        return self._feed(split, shuffled=False) if self._read(split, required) else None

    def _feed(self, split: str, shuffled: bool) -> Feed:
        self._read(split, required=True)
        data, threads = self._data[split], self._threads
        seed, size = self._seed, self._batch_size
        feed = Feed(data, split, seed, shuffled, threads, self._shard, self._allowance, size)
        self._feeds.setdefault(split, feed)
        return feed

    def _read(self, split: str, required: bool) -> bool:
        read = read_split if required else find_split
        if split not in self._data and (data := read(self.task, split)):
            self._data[split] = data
            # A folder that lacks one class would silently shift every later label.
            trained = self._data["train"].classes
            if trained and data.classes and data.classes != trained:
                odd = ", ".join(sorted({*trained} ^ {*data.classes})[:5]) or "their order"
                raise DataError(
                    f"the classes of the {split} data differ from the training data's in {odd}; "
                    "pass the training data's as classes=..."
                )
        return split in self._data
