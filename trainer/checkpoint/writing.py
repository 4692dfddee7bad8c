"""Writing a copy of the state as a checkpoint, which appears whole or not at all."""

import errno
import os
import re
from collections.abc import Callable
from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import save_file

from ringleader.cluster.files import atomic_path
from ringleader.cluster.run import checkpoints
from ringleader.cluster.run.records import TENSORS, Manifest
from ringleader.trainer.checkpoint.snapshot import StateCopy


def publish(
    copy: StateCopy,
    manifest: Manifest,
    target: Path,
    make_room: Callable[[], None] = lambda: None,
) -> None:
    with atomic_path(target, before_rename=make_room) as partial:
        partial.mkdir()
        _write_tensors(copy, partial / TENSORS)
        manifest.checksums = {TENSORS: checkpoints.file_sha256(partial / TENSORS)}
        checkpoints.seal(manifest, partial)


def _write_tensors(copy: StateCopy, path: Path) -> None:
    try:
        save_file(copy.arrays, path)
    except SafetensorError as error:
        number = int(match[1]) if (match := re.search(r"os error (\d+)", str(error))) else 0
        raise OSError(number or errno.EIO, os.strerror(number or errno.EIO), str(path)) from error
    # safetensors makes the file private; the folder shows what the user's umask allows.
    path.chmod(path.parent.stat().st_mode & 0o666)
