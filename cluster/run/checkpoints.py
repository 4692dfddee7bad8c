"""Checkpoints as files: sealing, verifying, retention and setting aside. No tensor is read."""

import hashlib
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from ringleader.cluster.files import sync
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_manifests
from ringleader.cluster.run.json_record import DamagedRecord
from ringleader.cluster.run.ownership import own_tables
from ringleader.cluster.run.records import MANIFEST, TENSORS, Manifest
from ringleader.cluster.run.resume_rules import ranked
from ringleader.configs.schema import Config

_MANIFEST_IN_WRITING = f".{MANIFEST}.partial"


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def seal(manifest: Manifest, checkpoint: Path) -> None:
    """Write the manifest with its own checksum, so that a changed position cannot pass either."""
    manifest.manifest_sha256 = _manifest_sha256(manifest.model_dump_json())
    manifest.write(checkpoint / MANIFEST)


def verify(checkpoint: Path) -> Manifest:
    """The manifest of a checkpoint that is whole. Raises DamagedRecord for one that is not."""
    manifest = Manifest.read(checkpoint / MANIFEST)
    if manifest is None:
        raise DamagedRecord(f"{checkpoint} has no {MANIFEST}")
    if manifest.manifest_sha256 != _manifest_sha256((checkpoint / MANIFEST).read_text()):
        raise DamagedRecord(f"{checkpoint / MANIFEST} does not match its checksum")
    if not (checkpoint / TENSORS).is_file():
        raise DamagedRecord(f"{checkpoint} has no {TENSORS}")
    if file_sha256(checkpoint / TENSORS) != manifest.checksums.get(TENSORS):
        raise DamagedRecord(f"{checkpoint / TENSORS} does not match its checksum")
    return manifest


def steps_to_keep(manifests: list[Manifest], config: Config) -> set[int]:
    best = ranked(config.validation, [(manifest.step, manifest.scores) for manifest in manifests])
    return {
        *(manifest.step for manifest in manifests[-config.checkpoint.keep_last :]),
        *(step for step, _ in best[: config.checkpoint.keep_best]),
        *(manifest.step for manifest in manifests if manifest.permanent),
    }


def prune(folder: RunFolder, config: Config) -> None:
    """Remove what retention does not keep, and whatever a killed save or removal left."""
    manifests = read_manifests(folder)
    for step in {manifest.step for manifest in manifests} - steps_to_keep(manifests, config):
        if not holds_other_files(folder.checkpoint(step)):
            # Hidden first, so that a half-removed checkpoint is never taken for a damaged one.
            folder.checkpoint(step).rename(partial(folder, step))
    for leftover in folder.checkpoints.glob(".step-*.partial"):
        shutil.rmtree(leftover, ignore_errors=True)
    for leftover in folder.checkpoints.glob(f"step-*/{_MANIFEST_IN_WRITING}"):
        leftover.unlink()


def holds_other_files(checkpoint: Path) -> bool:
    return not {MANIFEST, TENSORS, _MANIFEST_IN_WRITING}.issuperset(os.listdir(checkpoint))


def partial(folder: RunFolder, step: int) -> Path:
    return folder.checkpoints / f".{folder.checkpoint(step).name}.partial"


def set_aside(folder: RunFolder, steps: list[int], reason: str) -> Path:
    """Move checkpoints out of the run, with a copy of the tables that a resume will now cut."""
    place = folder.new_set_aside(reason)
    for table in own_tables(folder):
        (place / folder.metrics.name).mkdir(exist_ok=True)
        shutil.copy(table, place / folder.metrics.name)
    for step in sorted(steps, reverse=True):
        folder.checkpoint(step).rename(place / folder.checkpoint(step).name)
    sync(folder.checkpoints)
    return place


def take_back(folder: RunFolder, place: Path) -> None:
    """Undo `set_aside`, for a run that has not moved since."""
    for checkpoint in sorted(place.glob("step-*")):
        checkpoint.rename(folder.checkpoints / checkpoint.name)
    for table in own_tables(folder):
        (place / folder.metrics.name / table.name).unlink(missing_ok=True)
    for made in (place / folder.metrics.name, place, place.parent):
        with suppress(OSError):
            made.rmdir()


def _manifest_sha256(text: str) -> str:
    # Of the JSON and not of the model, so that fields added later leave old checksums valid.
    fields = json.loads(text) | {"manifest_sha256": ""}
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
