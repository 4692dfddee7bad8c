"""What evaluate, predict and export share. Their jobs run in a folder under evaluations/."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ringleader.cluster.requests import EvaluateRequest, PredictRequest
from ringleader.cluster.run.checkpoint_choice import choose_step
from ringleader.cluster.run.evaluations import describe_data
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_attempts, read_jobs
from ringleader.cluster.run.saved_config import config_file, usable_config
from ringleader.cluster.supervision import pipeline
from ringleader.configs.errors import UsageError
from ringleader.configs.fields import NAME
from ringleader.configs.loader import load
from ringleader.configs.schema import Config
from ringleader.configs.staged import TAR_SUFFIX
from ringleader.launcher.api import control
from ringleader.launcher.jobs import snapshot
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.messages import tell
from ringleader.launcher.summary import program, short
from ringleader.launcher.target import Target, as_overrides


def job_for(run: RunFolder, overrides: Sequence[str]) -> Job:
    """It uses the run's frozen code, if any, and starts where the run did, for relative paths."""
    path = usable_config(run, tell)
    own, typed = load(path).config, load(path, overrides).config
    frozen = snapshot.current(run) if typed.task == own.task else None
    task = frozen.applied_to(own).task if frozen else typed.task
    anchored = {} if task == own.task else {"task": task}
    for name, text in typed.paths.items():
        retyped = any(x.startswith((f"paths.{name}=", "paths=")) for x in overrides)
        if retyped and not text.startswith(("/", "~", "$")):
            here = os.path.normpath(os.path.join(os.getcwd().replace("$", "$$"), text))
            into_tar = text.endswith("/") and bool(TAR_SUFFIX.search(here))
            anchored[f"paths.{name}"] = here + "/" * into_tar
    source = (str(path), *overrides, *as_overrides(anchored))
    loaded = load(path, source[1:])
    loaded.check_task_file()
    earlier = [x.directory for x in read_jobs(run) or read_attempts(run)]
    directory = Path(earlier[-1]) if earlier and os.path.isdir(earlier[-1]) else Path.cwd()
    return Job(loaded, source, run, directory=directory, code=frozen.path if frozen else None)


def check_choice(run: RunFolder, config: Config, choice: str, target: Target) -> bool:
    """Whether the checkpoint is there now. If the job waits for the run, it chooses by itself."""
    if run.path.resolve() not in pipeline.unfinished(target.after):
        now = None if run.checkpoint_steps() else control.activity(run)
        if now and now.scheduled and now.may_be_alive:
            raise UsageError(
                f"{run.path} has no checkpoint yet; `--after {short(run.path)}` queues this job "
                "until the run has finished"
            )
        choose_step(run, config.validation, choice)
        return True
    if choice not in ("latest", "best") and not choice.isdecimal():
        raise UsageError(f"--checkpoint: expected latest, best or a step, not {choice!r}")
    return False


def writable_ancestor(folder: Path) -> Path:
    """The folder, or the nearest one above it that exists."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UsageError(f"cannot write in {nearest}; choose another --out")
    return nearest


def in_own_folder(job: Job, name: str, request: EvaluateRequest | PredictRequest) -> Job:
    for option, text in (("--split", request.split), ("--name", name)):
        if not NAME.fullmatch(text):
            raise UsageError(f"{option}: {text!r} is no name; use letters, digits, - and _")
    return replace(job, folder=RunFolder(job.folder.evaluations / name), request=request)


def data_name(run: RunFolder, config: Config, split: str) -> str:
    """The split's name, with a hash if overrides make it other data than the run's."""
    data = describe_data(config, split)
    if data == describe_data(load(config_file(run)).config, split):
        return split
    return f"{split}-{hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:8]}"


def refuse_if_busy(folder: RunFolder) -> None:
    if control.is_active(folder):
        raise UsageError(
            f"another job is working in {folder.path}; wait for it, or end it with "
            f"`{program('ringleader')} stop {short(folder.path)}`"
        )
