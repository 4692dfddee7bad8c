"""Checking what a surviving rank left under failures/, and making checkpoints of it."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ringleader.cluster.files import atomic_path, sync
from ringleader.cluster.run import checkpoints
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.json_record import DamagedRecord
from ringleader.cluster.run.rescue import RescueBoard

# Among a rescued manifest's values: the checkpoints that the run must have for it to be its next.
FOLLOWS = "follows"


def adopt(folder: RunFolder, warn: Callable[[str], None]) -> int | None:
    """Only for the owner of the folder. Returns the last step that became a checkpoint."""
    adopted = None
    for rescue in folder.rescues():
        try:
            for step in rescue.checkpoint_steps():
                if not _is_superseded(folder, step):
                    _check(folder, rescue, step)
                    if folder.checkpoint(step).exists():
                        checkpoints.set_aside(folder, [step], "saved-again")
                    _move(rescue.checkpoint(step), folder.checkpoint(step))
                    sync(folder.checkpoints)
                    adopted = step
        except DamagedRecord as error:
            place = shutil.move(rescue.path, folder.new_set_aside("rescue"))
            warn(f"{error}; this emergency checkpoint is not used, and was moved to {place}")
        else:
            shutil.rmtree(rescue.path, ignore_errors=True)
    return adopted


def discard_precautions(folder: RunFolder, launch: str) -> None:
    """For a launch that has made its last save after all."""
    shutil.rmtree(folder.rescue(launch).path, ignore_errors=True)


def _is_superseded(folder: RunFolder, step: int) -> bool:
    for later in reversed(folder.checkpoint_steps()):
        with suppress(DamagedRecord):
            if later >= step and checkpoints.verify(folder.checkpoint(later)):
                return True
    return False


def _check(folder: RunFolder, rescue: RunFolder, step: int) -> None:
    if RescueBoard(folder.rescue_board(rescue.path.stem)).read().refused:
        raise DamagedRecord(f"{rescue.path} is of a launch whose ranks cannot be trusted")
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
