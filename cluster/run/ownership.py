"""Proof that a file is Ringleader's own, which must come before it is replaced, cut or removed.

A run folder may hold anything else too: the user's notes, or what their command wrote there.
"""

import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import MANIFEST
from ringleader.configs.errors import UsageError
from ringleader.configs.schema import Config
from ringleader.configs.task_name import SCRIPT

# How each kind of file begins, as every release has written it.
BATCH_SCRIPT = rb"(?s)#!/bin/bash.*\n# Written by `ringleader submit`"
COMMANDS_CONFIG = rb"(?ms).*^task: script\b"
# A table, also as a spreadsheet saves it again.
TABLE = rb'(\xef\xbb\xbf)?"?step[" ]*[,;\t][" ]*epoch\W+examples\W+elapsed\b'
CONFIG = rb"(?s)name: .*\ndescription: .*\ntask: .*\nparams:"
RECORD = rb'\{\s*"format": ?\d+'
LEASE = rb'\{"launch": |[ \0]*\Z'
MODEL = rb"variable +shape +values\n"
XLA_ENTRY = b"Ringleader's copy of what XLA compiled\n"

# metrics/train.csv is the training log, so scores on the training data go by another name.
_TABLE_OF_SPLIT = {"train": "train-scores"}
# What a job leaves before it has done any work.
_PREPARATIONS = re.compile(
    r"config\.yaml|lease|jobs/order|job\.sbatch|code/(current|(\d{8}-\d{6}-\w+|slurm-\w+)/.+)"
    r"|jobs/(\d{8}-\d{6}-\w+|slurm-\w+)\.[^/]+|failures/[^/]+\.rank-\d+\.json"
    r"|logs/(slurm\.log|rank-\d+\.log|launches/[^/]+/(rank-\d+\.json|(gpus|rescue|staging)/[^/]+))"
    r"|logs/launches/[^/]+/master-address|logs/xla/[0-9a-f]{16}-[^/]+\.pb"
)


def is_ours(path: Path, beginning: bytes) -> bool:
    """True too where there is nothing to lose: no file, or an empty one."""
    try:
        with path.open("rb") as file:
            head = file.read(1 << 14)
    except (FileNotFoundError, NotADirectoryError):
        return True
    except OSError:
        return False
    return not head or re.match(beginning, head) is not None


def is_proved(path: Path, beginning: bytes) -> bool:
    """For a file that is to be removed, and not replaced: an empty one or a link proves nothing."""
    plain = path.is_file() and not path.is_symlink()
    return plain and _has_content(path) and is_ours(path, beginning)


def refuse_unless_ours(path: Path, beginning: bytes, option: str = "--run-dir") -> None:
    if not is_ours(path, beginning):
        raise in_the_way(path, option)


def in_the_way(path: Path, option: str = "--run-dir") -> UsageError:
    return UsageError(
        f"{path} is in the way, and Ringleader replaces only what it wrote; move it, or choose "
        f"another {option}"
    )


def refuse_if_foreign(folder: RunFolder) -> None:
    """For the files that every job writes."""
    if folder.path.exists() and not folder.path.is_dir():
        raise UsageError(f"the run folder {folder.path} is a file")
    if _has_saved(folder):
        return
    refuse_unless_ours(folder.record, RECORD)
    refuse_unless_ours(folder.lease, LEASE)
    # A run's own config may be edited, and a user's may be a copy of one.
    known = _has_content(folder.record) or folder.job_records()
    own = known or (folder.failures.is_dir() and is_ours(folder.config, CONFIG))
    if folder.config.exists() and not own:
        raise UsageError(
            f"{folder.path} has a config.yaml that is not a run's; choose another --run-dir"
        )


def refuse_foreign_results(folder: RunFolder, config: Config) -> None:
    """For the files that training writes, cuts back on a resume, or removes."""
    if _has_saved(folder):
        return
    files = {folder.table(name): TABLE for name in table_names(config)}
    if config.task != SCRIPT:
        files[folder.model] = MODEL
    if folder.record.exists():
        for path, beginning in files.items():
            refuse_unless_ours(path, beginning)
        return
    # run.json comes before all of these, so they are not this run's, whatever they look like.
    found = [*filter(_has_content, files), *map(folder.checkpoint, folder.checkpoint_steps())]
    found += folder.pictures.glob("step-" + "[0-9]" * 9)
    found += (path for name in table_names(config) for path in folder.event_files(name))
    if found:
        raise in_the_way(found[0])


def table_of(split: str) -> str:
    return _TABLE_OF_SPLIT.get(split, split)


def table_names(config: Config, earlier_splits: Iterable[str] = ()) -> list[str]:
    """The names under which a run writes in metrics/ and tensorboard/."""
    if config.task == SCRIPT:
        return ["train", "validation"]
    validated, tested = config.validation.splits, config.test.splits
    splits = [*(validated or ["validation"]), *(["test"] if tested is None else tested)]
    return list(dict.fromkeys(["train", *map(table_of, [*splits, *earlier_splits])]))


def own_tables(folder: RunFolder) -> list[Path]:
    paths = filter(Path.is_file, sorted(folder.metrics.glob("*.csv")))
    return [path for path in paths if is_ours(path, TABLE)]


def discard_if_unused(folder: RunFolder) -> bool:
    """Remove a folder that a refused job made, unless anything else has been put in it."""
    files = [path for path in folder.path.rglob("*") if path.is_symlink() or not path.is_dir()]
    if not all(_PREPARATIONS.fullmatch(str(path.relative_to(folder.path))) for path in files):
        return False
    shutil.rmtree(folder.path, ignore_errors=True)
    return not folder.path.exists()


@contextmanager
def without_empty_parents(path: Path) -> Iterator[None]:
    """The folders that the block makes above `path` go again, if it leaves them empty."""
    made = [parent for parent in path.parents if not parent.exists()]
    try:
        yield
    finally:
        for parent in made:
            with suppress(OSError):
                parent.rmdir()


def _has_saved(folder: RunFolder) -> bool:
    """Then it is a run for certain, and a file in the way is set aside rather than end it."""
    steps = reversed(folder.checkpoint_steps())
    manifests = (folder.checkpoint(step) / MANIFEST for step in steps)
    return any(_has_content(path) and is_ours(path, RECORD) for path in manifests)


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0
