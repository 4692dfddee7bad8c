"""Checking what a surviving rank left under failures/, and making checkpoints of it."""

import shutil
from collections.abc import Callable
from pathlib import Path

from ringleader.cluster.files import atomic_path, sync
from ringleader.cluster.run import checkpoints
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.json_record import DamagedRecord

# Among a rescued manifest's values: the checkpoints that the run must have for it to be its next.
FOLLOWS = "follows"


def adopt(folder: RunFolder, warn: Callable[[str], None]) -> int | None:
    """Only for the owner of the folder. Returns the last step that became a checkpoint."""
    adopted = None
    for rescue in folder.rescues():
        try:
            for step in rescue.checkpoint_steps():
                if step > max(folder.checkpoint_steps(), default=-1):
                    _check(folder, rescue, step)
                    _move(rescue.checkpoint(step), folder.checkpoint(step))
                    sync(folder.checkpoints)
                    adopted = step
        except DamagedRecord as error:
            place = shutil.move(rescue.path, folder.new_set_aside("rescue"))
            warn(f"{error}; this rescued state is not used, and was moved to {place}")
        else:
            shutil.rmtree(rescue.path, ignore_errors=True)
    return adopted


def _check(folder: RunFolder, rescue: RunFolder, step: int) -> None:
    manifest = checkpoints.verify(rescue.checkpoint(step))
    for missing in set(manifest.values.get(FOLLOWS, ())) - set(folder.checkpoint_steps()):
        raise DamagedRecord(
            f"{rescue.checkpoint(step)} follows the checkpoint of step {missing}, which is missing"
        )


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    if source.stat().st_dev == target.parent.stat().st_dev:
        source.rename(target)
    else:  # checkpoints/ is a link to another file system
        with atomic_path(target) as partial:
            shutil.copytree(source, partial)
