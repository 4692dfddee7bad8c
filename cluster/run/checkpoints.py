"""Checkpoints as files: sealing, verifying and setting aside. No tensor is read."""

import hashlib
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from ringleader.cluster.files import sync
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.json_record import DamagedRecord
from ringleader.cluster.run.ownership import own_tables
from ringleader.cluster.run.records import MANIFEST, TENSORS, Manifest

MANIFEST_IN_WRITING = f".{MANIFEST}.partial"
_MAX_HEADER = 100_000_000  # safetensors' own limit


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def seal(manifest: Manifest, checkpoint: Path) -> None:
    """Write the manifest with its own checksum, so that a changed position cannot pass either."""
    manifest.manifest_sha256 = _manifest_sha256(manifest.model_dump_json())
    manifest.write(checkpoint / MANIFEST)


def verify(checkpoint: Path) -> Manifest:
    """The manifest of a checkpoint that is whole. Raises DamagedRecord for one that is not."""
    manifest = _manifest(checkpoint)
    if manifest.manifest_sha256 != _manifest_sha256((checkpoint / MANIFEST).read_bytes()):
        raise DamagedRecord(f"{checkpoint / MANIFEST} does not match its checksum")
    if file_sha256(_tensors(checkpoint)) != manifest.checksums.get(TENSORS):
        raise DamagedRecord(f"{checkpoint / TENSORS} does not match its checksum")
    return manifest


def glance(checkpoint: Path) -> Manifest:
    """Like `verify`, but it reads no tensor: it finds a file that is missing or cut short."""
    path = _tensors(checkpoint)
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        try:
            header = json.loads(file.read(length if length <= _MAX_HEADER else 0))
            ends = (x["data_offsets"][1] for name, x in header.items() if name != "__metadata__")
            whole = 8 + length + max(ends, default=0) == path.stat().st_size
        except (ValueError, LookupError, TypeError, AttributeError):
            whole = False
    if not whole:
        raise DamagedRecord(f"{path} is cut short or overwritten")
    return _manifest(checkpoint)


def holds_other_files(checkpoint: Path) -> bool:
    return not {MANIFEST, TENSORS, MANIFEST_IN_WRITING}.issuperset(os.listdir(checkpoint))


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
    if steps:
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


def _manifest(checkpoint: Path) -> Manifest:
    if manifest := Manifest.read(checkpoint / MANIFEST):
        return manifest
    raise DamagedRecord(f"{checkpoint} has no {MANIFEST}")


def _tensors(checkpoint: Path) -> Path:
    if not (checkpoint / TENSORS).is_file():
        raise DamagedRecord(f"{checkpoint} has no {TENSORS}")
    return checkpoint / TENSORS


def _manifest_sha256(text: str | bytes) -> str:
    # Of the JSON and not of the model, so that fields added later leave old checksums valid.
    fields = json.loads(text) | {"manifest_sha256": ""}
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
