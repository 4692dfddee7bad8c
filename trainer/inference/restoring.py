"""A run's task with a checkpoint's weights, apart from training."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import RunRecord
from ringleader.configs.errors import ApiError, UsageError
from ringleader.configs.fields import NAME
from ringleader.configs.identity import difference
from ringleader.configs.loader import Loaded
from ringleader.configs.schema import Config
from ringleader.trainer.building.fingerprints import check_ranks, check_saved, fingerprints
from ringleader.trainer.building.loading import build, make_task, read_split
from ringleader.trainer.checkpoint.formats.own import CheckpointReader
from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.compat.keras_internals import raw
from ringleader.trainer.control.stopping import StopVote
from ringleader.trainer.data.feed import Feed
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.distributed.replicas import broadcast
from ringleader.trainer.process.runtime import Runtime
from ringleader.trainer.step.seeds import RankSeeds
from ringleader.trainer.task import Task, defines
from ringleader.trainer.tracing import call_user


class RestoredTask:
    """On every rank: the task, built for one of its methods, and the one split that it reads."""

    def __init__(self, loaded: Loaded, runtime: Runtime, split: str, method: str) -> None:
        config, world = loaded.config, runtime.world
        world.heartbeat.beat("building the task", patient=True)
        self._runtime = runtime
        self.stop = StopVote(world)
        self.task = task = make_task(loaded, with_paths=False)
        if method == "predict":
            require_predict(task)
        data, shard = read_split(task, split), (world.rank, world.size)
        # Predictions have a row for every example.
        allowance = None if method == "predict" else config.tolerate.bad_examples
        self.feed = Feed(data, split, config.seed, False, runtime.threads, shard, allowance)
        self._inventory = build(task, lambda: self.feed.spec(2), config, method)
        self.seeds = RankSeeds(self._inventory, config.seed, world.rank, training=False)
        self._unsaved = fingerprints(self._inventory, [self.feed])
        check_ranks(world.all_gather(self._unsaved))

    def load(self, checkpoint: CheckpointReader | None) -> None:
        """A collective. Only rank 0 has the checkpoint, so all agree on whether it was there."""
        self._runtime.world.heartbeat.beat("loading a checkpoint", patient=True)
        if checkpoint is not None:
            check_saved(self._unsaved, checkpoint.manifest.values)
            restore(self.task, self._inventory, checkpoint)
        weights = [self.task.step, *map(raw, self._inventory.weights.values())]
        broadcast(self._runtime.collectives, weights)


def trained_with_xla(run: RunFolder, config: Config, runtime: Runtime) -> bool:
    """A collective: whether training would compile the task here, as far as the run tells."""
    record = None if runtime.world.rank else RunRecord.read_if_whole(run.record)
    last = record.attempts[-1] if record and record.attempts else None
    chosen: bool = runtime.world.broadcast(bool(last and last.xla and runtime.on_gpu))
    return chosen if config.train.xla == "auto" else config.train.xla


def warn(text: str) -> None:
    print(f"warning: {text}")


def open_chosen(run: RunFolder, config: Config, choice: str) -> CheckpointReader:
    averaged = config.train.moving_average is not None
    return CheckpointReader.of_run(run, config.validation, choice, averaged=averaged)


def restore(task: Task, inventory: Inventory, checkpoint: CheckpointReader) -> None:
    # A model that is built on its first call, and that only training calls, has no variables here.
    unused = tuple(f"{key}/" for key, layer in inventory.layers.items() if not layer.built)
    ours = {name: list(weight.shape) for name, weight in inventory.weights.items()}
    saved = {
        name: list(shape)
        for name, shape in checkpoint.shapes.items()
        if name in ours or not name.startswith(unused)
    }
    if changes := difference(saved, ours, absent="absent"):
        raise UsageError(
            f"the task no longer has the variables in {checkpoint.title}:\n"
            + "".join(f"  {line}\n" for line in changes[:10])
            + "Undo the change to its params or its code."
        )
    for name, weight in inventory.weights.items():
        raw(weight).assign(checkpoint.read(name).astype(raw(weight).dtype.as_numpy_dtype))
    task.step.assign(checkpoint.step)


def require_predict(task: Task) -> None:
    if not defines(task, "predict"):
        raise UsageError(
            f"{type(task).__name__} must define predict(self, batch), which returns a tensor or a "
            "dict of tensors with one row for each example"
        )


def named_outputs(predict: Callable[[Nest], Any], batch: Nest) -> dict[str, tf.Tensor]:
    """What `predict` returns, checked. A lone tensor is named `prediction`."""
    result = call_user(predict, batch)
    outputs = dict(result) if isinstance(result, Mapping) else {"prediction": result}
    for name, value in outputs.items():
        if not (isinstance(name, str) and NAME.fullmatch(name)) or name in ("index", "item"):
            raise ApiError(
                f"predict(): {name!r} cannot name an output. Names start with a letter or digit, "
                "have no slash or comma, and are neither index nor item"
            )
        if not isinstance(value, tf.Tensor) or value.shape.rank == 0:
            raise ApiError(
                f"predict() must return a tensor or a dict of tensors, with one row for each "
                f"example; {name} is {'a scalar' if tf.is_tensor(value) else type(value).__name__}"
            )
    if not outputs:
        raise ApiError("predict() returned an empty dict")
    narrow = {name for name, value in outputs.items() if value.dtype == tf.bfloat16}  # not NumPy's
    return {name: tf.cast(x, tf.float32) if name in narrow else x for name, x in outputs.items()}
