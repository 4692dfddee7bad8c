"""Which checkpoints a run keeps, and removing the others."""

import shutil
from itertools import islice

from ringleader.cluster.run import checkpoints
from ringleader.cluster.run.checkpoint_index import CheckpointIndex
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import RunRecord
from ringleader.configs.schema import Config


class Retention:
    """Keep one for all of an attempt's saves: it reads each manifest once."""

    def __init__(self, folder: RunFolder, config: Config) -> None:
        self._folder, self._config = folder, config
        self._index = CheckpointIndex(folder)

    def prune(self) -> None:
        """Remove what is not kept, and whatever a killed save or removal left."""
        folder, settings, index = self._folder, self._config.checkpoint, self._index
        best = set(islice(index.ranking(self._config.validation), settings.keep_best))
        steps = sorted(index.heads)
        for name in index.names:
            if name.startswith(".step-") and name.endswith(".partial"):
                shutil.rmtree(folder.checkpoints / name, ignore_errors=True)
        surplus = set(steps[: -settings.keep_last]) - best - index.permanent
        if surplus and (run := RunRecord.read_if_whole(folder.record)):
            surplus -= {x.step for x in run.amendments}  # going back there undoes one
        for step in surplus:
            self._remove(step)
        for step in steps[-1:]:  # no other is ever saved again
            (folder.checkpoint(step) / checkpoints.MANIFEST_IN_WRITING).unlink(missing_ok=True)

    def _remove(self, step: int) -> None:
        checkpoint, hidden = self._folder.checkpoint(step), checkpoints.partial(self._folder, step)
        if not (checkpoint.is_symlink() or checkpoints.holds_other_files(checkpoint)):
            # Hidden first, so that a half-removed checkpoint is never taken for a damaged one.
            shutil.rmtree(checkpoint.rename(hidden), ignore_errors=True)
