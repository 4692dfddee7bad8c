"""Saving the state in the background, and loading it. Only rank 0 has a CheckpointStore."""

import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from safetensors import safe_open

from ringleader.cluster.files import sync
from ringleader.cluster.guard.failures import RunFailure
from ringleader.cluster.run import checkpoints, resume_rules
from ringleader.cluster.run.checkpoint_index import CheckpointIndex
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import TENSORS, Manifest
from ringleader.cluster.run.retention import Retention
from ringleader.configs.identity import difference
from ringleader.configs.schema import Config
from ringleader.trainer.checkpoint.snapshot import Digests, StateCopy, Viewable
from ringleader.trainer.checkpoint.writing import publish

_FLUSH_SECONDS = 5.0


class Saveable(Viewable, Protocol):
    """What a run needs of a `State`, which would import TensorFlow."""

    def layout(self) -> Mapping[str, tuple[list[int], type]]: ...
    def assign(self, arrays: Iterable[tuple[str, np.ndarray]]) -> None: ...
    def unreplicated(self) -> list[Any]: ...


class CheckpointStore:
    def __init__(
        self,
        folder: RunFolder,
        config: Config,
        may_write: Callable[[], None],
        flush: Callable[[float], object] = lambda _: None,
    ) -> None:
        """`may_write` raises if the folder is no longer ours. `flush` is for the logs."""
        self._folder = folder
        self._config = config
        self._may_write = may_write
        self._flush = flush
        self._retention = Retention(folder, config)
        self._snapshot = StateCopy()
        self._taken = False  # from the copy until it is written
        self._copying = threading.Lock()
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="checkpoint")
        self._saving: Future[Manifest] | None = None
        self._reserving: Future[None] | None = None

    def load(self, step: int, state: Saveable) -> None:
        """Fill the state, one tensor in memory at a time."""
        with safe_open(self._folder.checkpoint(step) / TENSORS, "numpy") as file:
            saved = {key: file.get_slice(key).get_shape() for key in file.offset_keys()}
            shapes = {key: shape for key, (shape, _) in state.layout().items()}
            changes = difference(saved, shapes, absent="absent")
            resume_rules.refuse_changes(self._folder, "variables", changes)
            state.assign((key, file.get_tensor(key)) for key in state.variables)

    def load_best(self, state: Saveable) -> int | None:
        folder, rule = self._folder, self._config.validation
        if best := CheckpointIndex(folder).best(rule):
            checkpoints.verify(folder.checkpoint(best.step))
            self.load(best.step, state)
        return best.step if best else None

    def reserve(self, state: Saveable) -> None:
        """In the background, so that the first save is as short as any other."""
        self._reserving = self._writer.submit(self._snapshot.reserve, dict(state.layout()))

    def wait_for_room(self) -> None:
        if self._reserving is not None:
            self._reserving.result()

    def copy(self, state: Saveable) -> None:
        """The only part of a save that training waits for. The last save must be finished."""
        assert self._saving is None
        self.wait_for_room()
        with self._copying:
            self._taken = True
            self._snapshot.take(state)

    def write(self, manifest: Manifest, others: list[Digests]) -> None:
        self._saving = self._writer.submit(self._write_taken, manifest, others)

    def finished(self, wait: bool) -> Manifest | None:
        """The save that has completed since the last call. Its error, if any, is raised here."""
        if self._saving is None or not (wait or self._saving.done()):
            return None
        saving, self._saving = self._saving, None
        return saving.result()

    def rescue(self, fill: Callable[[StateCopy], Manifest | None]) -> Manifest | None:
        """For another thread: after any save that is under way, save what `fill` describes."""
        return self._writer.submit(self._rescue, fill).result()

    def _rescue(self, fill: Callable[[StateCopy], Manifest | None]) -> Manifest | None:
        last = self._saving
        if last and last.done() and isinstance(error := last.exception(), RunFailure):
            raise error
        with self._copying:
            copy = StateCopy() if self._taken else self._snapshot
            manifest = fill(copy)
            return manifest and self._write(copy, manifest, [])

    def _write_taken(self, manifest: Manifest, others: list[Digests]) -> Manifest:
        try:
            return self._write(self._snapshot, manifest, others)
        finally:
            self._taken = False

    def _write(self, copy: StateCopy, manifest: Manifest, others: list[Digests]) -> Manifest:
        copy.check(manifest.step, others)
        manifest.weights_sha256 = copy.weights_sha256()
        self._may_write()
        # A resume keeps the rows up to its checkpoint, so they must not be less durable.
        self._flush(_FLUSH_SECONDS)
        target = self._folder.checkpoint(manifest.step)
        if target.exists() and _holds(target, copy):  # only the scores are new
            manifest.checksums = checkpoints.verify(target).checksums
            checkpoints.seal(manifest, target)
        else:
            publish(copy, manifest, target, lambda: self._make_room(manifest.step))
        sync(self._folder.checkpoints)
        self._retention.prune()
        return manifest

    def _make_room(self, step: int) -> None:
        self._may_write()
        target = self._folder.checkpoint(step)
        if target.exists() and checkpoints.holds_other_files(target):
            checkpoints.set_aside(self._folder, [step], "saved-again")
        elif target.exists():  # pruning removes it under this name
            target.rename(checkpoints.partial(self._folder, step).with_suffix(".old.partial"))


def _holds(checkpoint: Path, copy: StateCopy) -> bool:
    """A step is saved again after validation, to which a Keras callback may have reacted."""
    with safe_open(checkpoint / TENSORS, "numpy") as file:
        return all(np.array_equal(file.get_tensor(key), x) for key, x in copy.arrays.items())
