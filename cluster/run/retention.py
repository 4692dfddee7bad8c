"""Which checkpoints a run keeps, and removing the others."""

import os
import shutil

from ringleader.cluster.run import checkpoints
from ringleader.cluster.run.checkpoint_index import CheckpointIndex
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.scores import ranked
from ringleader.configs.schema import Config


class Retention:
    """Keep one for all of an attempt's saves: it reads each manifest once."""

    def __init__(self, folder: RunFolder, config: Config) -> None:
        self._folder, self._config = folder, config
        self._index = CheckpointIndex(folder)

    def prune(self) -> None:
        """Remove what is not kept, and whatever a killed save or removal left."""
        folder, settings, heads = self._folder, self._config.checkpoint, self._index.heads()
        best = ranked(self._config.validation, ((head.step, head.scores) for head in heads))
        kept = {step for step, _ in best[: settings.keep_best]}
        for head in heads[: -settings.keep_last]:
            if not (head.permanent or head.step in kept):
                self._remove(head.step)
        for name in os.listdir(folder.checkpoints) if folder.checkpoints.is_dir() else ():
            if name.startswith(".step-") and name.endswith(".partial"):
                shutil.rmtree(folder.checkpoints / name, ignore_errors=True)
        for head in heads[-1:]:  # no other is ever saved again
            (folder.checkpoint(head.step) / checkpoints.MANIFEST_IN_WRITING).unlink(missing_ok=True)

    def _remove(self, step: int) -> None:
        checkpoint, hidden = self._folder.checkpoint(step), checkpoints.partial(self._folder, step)
        if not (checkpoint.is_symlink() or checkpoints.holds_other_files(checkpoint)):
            # Hidden first, so that a half-removed checkpoint is never taken for a damaged one.
            shutil.rmtree(hidden, ignore_errors=True)
            checkpoint.rename(hidden)
