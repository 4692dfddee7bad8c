"""What a run can do without, file by file, each proved to be Ringleader's own."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import count, islice, takewhile
from pathlib import Path

from ringleader.cluster.files import files_under
from ringleader.cluster.run import checkpoints, ownership
from ringleader.cluster.run.checkpoint_index import CheckpointIndex
from ringleader.cluster.run.folder import RunFolder, steps_among
from ringleader.cluster.run.history import read_jobs
from ringleader.cluster.run.records import MANIFEST, TENSORS, Manifest, RunRecord
from ringleader.cluster.run.saved_config import read_config
from ringleader.launcher.commands.clean import needs
from ringleader.launcher.jobs import snapshot
from ringleader.launcher.jobs.project import CONTENTS

_FOREIGN = "nothing proves that Ringleader wrote it"
_MIXED = "it holds files that Ringleader did not write"
_SET_ASIDE = re.compile(r"\d{8}-\d{6}-.+")
_BEGINNINGS = {
    r"metrics/[^/]+\.csv": ownership.TABLE,
    r"run\.json|ledger\.json": ownership.RECORD,
    r"scores\.csv": rb"step,examples,",
}

# Why a run may yet need any of its checkpoints. Finding out reads two of them whole.
Trouble = Callable[[], str | None]


@dataclass(frozen=True)
class Item:
    path: Path
    text: str  # what it is, or why it stays
    files: list[Path] = field(default_factory=list)  # none if it stays


def find(run: RunFolder, finished: bool, named: Mapping[Path, str]) -> list[Item]:
    """`named`: real paths that are still in use, each with the reason."""
    items = []
    for folder in (*fits(run), *needs.evaluations(run)):
        trouble = cache(partial(_trouble, folder))
        found = [*_set_aside(folder, trouble), *_snapshots(folder), *_caches(folder, trouble)]
        found += _checkpoints(folder, trouble) if finished else ()
        used = {**named, **needs.named_by_links(run), **needs.named_by_links(folder)}
        items += [_unless_used(item, run, used) for item in found]
    return items


def fits(run: RunFolder) -> list[RunFolder]:
    return [run, *takewhile(lambda fit: fit.record.is_file(), map(run.fit, count(2)))]


def _unless_used(item: Item, run: RunFolder, used: Mapping[Path, str]) -> Item:
    real = Path(os.path.realpath(item.path))
    if real != run.path.resolve() / item.path.relative_to(run.path):
        return Item(item.path, "it lies behind a symbolic link")
    reason = next((text for path, text in used.items() if path.is_relative_to(real)), None)
    return replace(item, text=reason, files=[]) if reason else item


def _kept_steps(folder: RunFolder) -> set[int]:
    """The last and the best."""
    config, record = read_config(folder).config, RunRecord.read_if_whole(folder.record)
    best = islice(CheckpointIndex(folder).ranking(config.validation), 1) if config else ()
    steps = folder.checkpoint_steps()
    recorded = {record.best.step} & {*steps} if record and record.best else set()
    return {*steps[-1:], *best, *recorded}  # the two differ if config.yaml was edited


def _trouble(folder: RunFolder) -> str | None:
    if folder.path.parent.name == folder.evaluations.name and not folder.checkpoint_steps():
        return None
    if not (kept := _kept_steps(folder)):
        return "the run has no other checkpoint"
    if folder.rescues():
        return "the next resume needs the run's emergency checkpoint"
    if read_config(folder).config is None:
        return "the run's config cannot be read"
    for step in kept:
        if not CheckpointIndex(folder).search([step], checkpoints.verify).manifest:
            return f"the checkpoint of step {step} is damaged"
    return None


def _checkpoints(folder: RunFolder, trouble: Trouble) -> Iterator[Item]:
    for step in sorted({*folder.checkpoint_steps()} - _kept_steps(folder)):
        if not _is_permanent(path := folder.checkpoint(step)):
            yield _checkpoint(path, "a surplus checkpoint", trouble)


def _checkpoint(path: Path, text: str, trouble: Trouble) -> Item:
    if not ownership.is_proved(path / MANIFEST, ownership.RECORD):
        return Item(path, _FOREIGN)
    return Item(path, "it is permanent") if _is_permanent(path) else _saved(path, text, trouble)


def _saved(path: Path, text: str, trouble: Trouble) -> Item:
    """A checkpoint's folder, whose name and place vouch for it."""
    files = list(files_under(path))
    own = [path / name for name in (TENSORS, checkpoints.MANIFEST_IN_WRITING, MANIFEST)]
    if {*files} - {*own} or any(map(Path.is_symlink, files)):
        return Item(path, _MIXED)
    return _unless(trouble, Item(path, text, [x for x in own if x in files]))


def _unless(trouble: Trouble, item: Item) -> Item:
    return Item(item.path, reason) if (reason := trouble()) else item


def _is_permanent(checkpoint: Path) -> bool:
    manifest = Manifest.read_if_whole(checkpoint / MANIFEST)
    return bool(manifest and manifest.permanent)


def _set_aside(folder: RunFolder, trouble: Trouble) -> Iterator[Item]:
    """For a run in trouble, these may be the copies to put back."""
    for place in sorted(folder.set_aside.glob("*")):
        if not (_SET_ASIDE.fullmatch(place.name) and place.is_dir()):
            yield Item(place, _FOREIGN)
            continue
        for path in _parts(place):
            name = str(path.relative_to(place))
            start = next((text for x, text in _BEGINNINGS.items() if re.fullmatch(x, name)), None)
            if steps_among([path.name]) and path.is_dir():
                yield _checkpoint(path, "set aside", trouble)
            elif start and ownership.is_proved(path, start):
                yield _unless(trouble, Item(path, "set aside", [path]))
            else:
                yield Item(path, _FOREIGN)


def _parts(folder: Path) -> Iterator[Path]:
    """Down through those folders that Ringleader makes."""
    for path in sorted(folder.glob("*")):
        is_ours = path.name in ("metrics", "checkpoints") or path.suffix == ".rescue"
        yield from _parts(path) if is_ours and path.is_dir() else [path]


def _snapshots(folder: RunFolder) -> Iterator[Item]:
    jobs, script = read_jobs(folder), b""
    with suppress(OSError):
        script = folder.batch_script.read_bytes()
    # A job whose sbatch timed out has no id, and may be in the queue all the same.
    needed = {job.id for job in jobs if not job.slurm_job_ids} | {job.id for job in jobs[-1:]}
    current = Path(os.path.realpath(folder.code / "current")).name
    for path in sorted(folder.code.glob("*/")):
        if path.name in (*needed, "current", current) or os.fsencode(path.name) in script:
            continue
        contents = snapshot.Contents.read_if_whole(path / CONTENTS)
        if contents is None or not contents.files:
            yield Item(path, "it has no list of its files, to tell them from yours")
            continue
        files = [x for x in files_under(path) if x != path / CONTENTS]
        if all(_is_listed(x, contents.files.get(str(x.relative_to(path)))) for x in files):
            yield Item(path, "an old snapshot", [*files, path / CONTENTS])
        else:
            yield Item(path, _MIXED)


def _is_listed(path: Path, digest: str | None) -> bool:
    is_compiled = path.parent.name == "__pycache__" and path.suffix == ".pyc"
    return is_compiled or (digest is not None and snapshot.digest(path) == digest)


def _caches(folder: RunFolder, trouble: Trouble) -> Iterator[Item]:
    if own := [x for x in folder.xla.glob("*") if ownership.is_proved(x, ownership.XLA_ENTRY)]:
        yield Item(folder.xla, "compiled code", own)
    for path in sorted(folder.checkpoints.glob(".step-*.partial/")):
        if any(path.iterdir()):
            yield _saved(path, "an unfinished save", trouble)
