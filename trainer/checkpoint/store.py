"""Saving the state in the background, and loading it. Only rank 0 has a CheckpointStore."""

import errno
import os
import re
from collections.abc import Callable, Iterable, Mapping
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ringleader.cluster.files import atomic_path, sync
from ringleader.cluster.run import checkpoints, resume_rules
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_manifests
from ringleader.cluster.run.json_record import DamagedRecord
from ringleader.cluster.run.ownership import own_tables
from ringleader.cluster.run.records import TENSORS, Manifest
from ringleader.configs.identity import difference
from ringleader.configs.schema import Config
from ringleader.trainer.checkpoint.snapshot import Digests, StateCopy, Viewable


class Saveable(Viewable, Protocol):
    """What a run needs of a `State`, which would import TensorFlow."""

    def layout(self) -> Mapping[str, tuple[list[int], type]]: ...
    def assign(self, arrays: Iterable[tuple[str, np.ndarray]]) -> None: ...
    def unreplicated(self) -> list[Any]: ...


class CheckpointStore:
    def __init__(self, folder: RunFolder, config: Config, may_write: Callable[[], None]) -> None:
        """`may_write` raises if the folder is no longer ours."""
        self._folder = folder
        self._config = config
        self._may_write = may_write
        self._snapshot = StateCopy()
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="checkpoint")
        self._saving: Future[Manifest] | None = None
        self._reserving: Future[None] | None = None

    def newest_whole(self, warn: Callable[[str], None]) -> Manifest | None:
        """Damaged checkpoints on the way to it are reported and set aside."""
        for step in reversed(self._folder.checkpoint_steps()):
            try:
                return checkpoints.verify(self._folder.checkpoint(step))
            except DamagedRecord as error:
                place = checkpoints.set_aside(self._folder, [step], "damaged")
                warn(f"{error}; this damaged checkpoint was moved to {place}")
        return None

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
        if best := resume_rules.best_checkpoint(folder, rule, read_manifests(folder)):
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
        self._snapshot.take(state)

    def write(self, manifest: Manifest, others: list[Digests]) -> None:
        self._saving = self._writer.submit(self._write, manifest, others)

    def finished(self, wait: bool) -> Manifest | None:
        """The save that has completed since the last call. Its error, if any, is raised here."""
        if self._saving is None or not (wait or self._saving.done()):
            return None
        saving, self._saving = self._saving, None
        return saving.result()

    def wait(self, seconds: float) -> None:
        if self._saving is not None:
            futures.wait([self._saving], seconds)

    def _write(self, manifest: Manifest, others: list[Digests]) -> Manifest:
        self._snapshot.check(manifest.step, others)
        manifest.weights_sha256 = self._snapshot.weights_sha256()
        self._may_write()
        # A resume keeps the rows up to its checkpoint, so they must not be less durable.
        for table in own_tables(self._folder):
            sync(table)
        target = self._folder.checkpoint(manifest.step)
        if target.exists() and self._holds_snapshot(target):  # only the scores are new
            manifest.checksums = checkpoints.verify(target).checksums
            checkpoints.seal(manifest, target)
        else:
            self._publish(manifest, target)
        sync(self._folder.checkpoints)
        checkpoints.prune(self._folder, self._config)
        return manifest

    def _holds_snapshot(self, checkpoint: Path) -> bool:
        """A step is saved again after validation, to which a Keras callback may have reacted."""
        with safe_open(checkpoint / TENSORS, "numpy") as file:
            arrays = self._snapshot.arrays.items()
            return all(np.array_equal(file.get_tensor(key), array) for key, array in arrays)

    def _publish(self, manifest: Manifest, target: Path) -> None:
        def make_room() -> None:
            self._may_write()
            if target.exists() and checkpoints.holds_other_files(target):
                checkpoints.set_aside(self._folder, [manifest.step], "saved-again")
            elif target.exists():  # pruning removes it under this name
                target.rename(partial.with_suffix(".old.partial"))

        with atomic_path(target, before_rename=make_room) as partial:
            partial.mkdir()
            self._write_tensors(partial / TENSORS)
            manifest.checksums = {TENSORS: checkpoints.file_sha256(partial / TENSORS)}
            checkpoints.seal(manifest, partial)

    def _write_tensors(self, path: Path) -> None:
        try:
            save_file(self._snapshot.arrays, path)
        except SafetensorError as error:
            number = int(match[1]) if (match := re.search(r"os error (\d+)", str(error))) else 0
            raise OSError(
                number or errno.EIO, os.strerror(number or errno.EIO), str(path)
            ) from error
        # safetensors makes the file private; the folder shows what the user's umask allows.
        path.chmod(path.parent.stat().st_mode & 0o666)
