"""Jobs that use a run's checkpoints. They run beside it, in a folder under its evaluations/."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run import ledger
from ringleader.cluster.run.choice import choose_step
from ringleader.cluster.run.folder import UNFINISHED, RunFolder
from ringleader.cluster.run.history import read_jobs, read_manifests
from ringleader.cluster.run.ledger import Entry, Ledger, Selection, describe_data
from ringleader.cluster.run.ownership import config_file
from ringleader.cluster.run.records import RunRecord
from ringleader.configs.errors import UsageError
from ringleader.configs.fields import NAME
from ringleader.configs.loader import load
from ringleader.configs.schema import Config
from ringleader.launcher.console import say
from ringleader.launcher.jobs import control, snapshot
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.jobs.target import Target
from ringleader.launcher.summary import program, short


def job_for(run: RunFolder, overrides: Sequence[str], mode: str) -> Job:
    """It uses the run's frozen code, if any, and starts where the run did, for relative paths."""
    path = config_file(run)
    own, typed = load(path).config, load(path, overrides).config
    frozen = snapshot.current(run) if typed.task == own.task else None
    task = frozen.applied_to(own).task if frozen else typed.task
    anchored = [f"task={json.dumps(task, ensure_ascii=False)}"] * (task != own.task)
    for name, text in typed.paths.items():
        retyped = any(x.startswith((f"paths.{name}=", "paths=")) for x in overrides)
        if retyped and not text.startswith(("/", "~", "$")):
            here = os.path.normpath(os.path.join(os.getcwd().replace("$", "$$"), text))
            anchored.append(f"paths.{name}={json.dumps(here, ensure_ascii=False)}")
    loaded = load(path, [*overrides, *anchored])
    loaded.check_task_file()
    record = RunRecord.read(run.record)
    earlier = [*(record.attempts if record else ()), *read_jobs(run)]
    directories = [Path(item.directory) for item in earlier[-1:] if os.path.isdir(item.directory)]
    return Job(
        loaded,
        (str(path), *overrides, *anchored),
        run,
        f"ringleader.trainer.modes.{mode}",
        (f"--run={run.path}",),
        directories[0] if directories else Path.cwd(),
        code=frozen.path if frozen else None,
    )


def evaluate(
    run: RunFolder,
    overrides: Sequence[str],
    target: Target,
    *,
    split: str | None,
    name: str | None,
    selection: Selection,
    watch: bool,
    reset: bool,
    dry_run: bool,
) -> Exit:
    job = job_for(run, [*overrides, *target.overrides()], "score")
    config = job.loaded.config
    split = split or (config.validation.splits or ["validation"])[0]
    watch = watch and control.is_active(run)
    if not watch:
        choose_step(run, config.validation, selection.checkpoint)
    arguments = [
        *([f"--every={selection.every}"] if selection.every else []),
        *(["--watch"] if watch else []),
        *(["--per-example"] if selection.per_example else []),
    ]
    name = _data_name(run, config, split) if name is None else name
    job, backend = _placed(job, run, name, split, selection.checkpoint, arguments), target.backend()
    if dry_run:
        return control.launch(job, backend, dry_run=True)

    _refuse_if_busy(job.folder)
    if reset and (place := ledger.set_aside(job.folder)):
        say(f"the earlier scores are now in {short(place)}")
    book = Ledger(job.folder, run)
    book.expect(describe_data(config, split))
    if not watch and (entries := _all_scored(book, run, config, selection)):
        for entry in entries:
            say(f"{ledger.in_words(entry)}  (scored before)")
        say("there is nothing new to score; --reset scores again")
        code = Exit.FINISHED
    else:
        code = control.launch(job, backend)
    if code == Exit.FINISHED and book.table.exists():
        say(f"scores: {short(book.table)}")
        if selection.per_example:
            say(f"each example: {short(book.examples_file(0).parent)}")
    return code


def predict(
    run: RunFolder,
    overrides: Sequence[str],
    target: Target,
    *,
    split: str | None,
    checkpoint: str,
    out: str | None,
    dry_run: bool,
) -> Exit:
    job = job_for(run, [*overrides, *target.overrides()], "predict")
    config = job.loaded.config
    split = split or (config.test.splits or ["test"])[0]
    choose_step(run, config.validation, checkpoint)
    arguments = []
    if out is not None:
        place = Path(os.path.abspath(os.path.expanduser(out)))
        if os.path.lexists(place) and (not place.is_dir() or {*os.listdir(place)} - {UNFINISHED}):
            raise UsageError(f"{out} exists and is not an empty folder; choose another --out")
        writable_ancestor(place)
        arguments.append(f"--out={place}")
    name = f"predict-{_data_name(run, config, split)}"
    job = _placed(job, run, name, split, checkpoint, arguments)
    if not dry_run:
        _refuse_if_busy(job.folder)
    return control.launch(job, target.backend(), dry_run=dry_run)


def writable_ancestor(folder: Path) -> Path:
    """The folder, or the nearest one above it that exists."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UsageError(f"cannot write in {nearest}; choose another --out")
    return nearest


def _placed(
    job: Job, run: RunFolder, name: str, split: str, checkpoint: str, arguments: list[str]
) -> Job:
    for option, text in (("--split", split), ("--name", name)):
        if not NAME.fullmatch(text):
            raise UsageError(f"{option}: {text!r} is no name; use letters, digits, - and _")
    common = (*job.arguments, f"--split={split}", f"--checkpoint={checkpoint}")
    return replace(job, folder=RunFolder(run.evaluations / name), arguments=(*common, *arguments))


def _data_name(run: RunFolder, config: Config, split: str) -> str:
    """The split's name, with a hash if overrides make it other data than the run's."""
    data = describe_data(config, split)
    if data == describe_data(load(config_file(run)).config, split):
        return split
    return f"{split}-{hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:8]}"


def _refuse_if_busy(folder: RunFolder) -> None:
    if control.is_active(folder):
        raise UsageError(
            f"another job is working in {folder.path}; wait for it, or end it with "
            f"`{program('ringleader')} stop {short(folder.path)}`"
        )


def _all_scored(book: Ledger, run: RunFolder, config: Config, selection: Selection) -> list[Entry]:
    """The entries of all that is selected, or none if something is still to be scored."""
    if selection.every:
        manifests = book.among_all(selection.every, with_last=True)
    else:
        step = choose_step(run, config.validation, selection.checkpoint)
        manifests = [manifest for manifest in read_manifests(run) if manifest.step == step]
    entries = [book.find(manifest, selection.per_example) for manifest in manifests]
    return list(filter(None, entries)) if all(entries) else []
