"""Who still has a use for a run's files."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_jobs, read_launches
from ringleader.cluster.run.records import RunRecord
from ringleader.cluster.run.saved_config import last_accepted, read_config
from ringleader.cluster.supervision.pipeline import followers, open_job
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import expand_path, user_defaults
from ringleader.configs.schema import Config
from ringleader.launcher.api import control
from ringleader.launcher.commands.listing import find_runs
from ringleader.launcher.summary import short


def evaluations(run: RunFolder) -> list[RunFolder]:
    return [RunFolder(path) for path in sorted(run.evaluations.glob("*/"))]


def refuse_if_in_use(run: RunFolder) -> None:
    if run.path.name.startswith("fit-") and RunFolder(run.path.parent).is_run():
        raise UsageError(f"{short(run.path)} is part of a run; name {short(run.path.parent)}")
    for folder in (run, *evaluations(run)):
        now = control.refuse_if_unanswered(folder)
        if control.is_active(folder):
            raise UsageError(
                f"{short(run.path)} is left alone, since a job is running or queued in "
                f"{short(folder.path)}; wait for it, or end it with `ringleader stop`"
            )
        for job in read_jobs(folder)[-1:] if now.state == "unknown" else ():
            ended = [launch.is_over for launch in read_launches(folder, job.id)][-1:]
            if job.slurm_job_ids or ended != [True]:
                raise UsageError(
                    f"{short(run.path)} is left alone, since this host cannot tell whether the job "
                    f"that {job.host} started is over. If it is, create the file "
                    f"{short(folder.job_end(job.id))}"
                )


def named_by_runs(runs: Sequence[RunFolder]) -> dict[Path, str]:
    """The real paths that the configs of these runs, and of those around them, point at."""
    roots = {(user_defaults()[1], 3), *((run.path.parent, 1) for run in runs)}
    found = {x for root, depth in roots for x in find_runs(root, depth)}
    folders = {*found, *runs, *(x for run in runs for x, _ in followers(run))}
    named = {}
    for folder in sorted(folders, key=lambda folder: folder.path):
        with suppress(UsageError, OSError):
            record = RunRecord.read_if_whole(folder.record)
            starts = [*(record.attempts if record else ()), *read_jobs(folder)]
            directory = Path(starts[-1].directory) if starts else Path.cwd()
            is_open = open_job(folder) is not None
            for config in filter(None, (read_config(folder).config, last_accepted(folder))):
                for path in _paths(config, directory):
                    # A job that has yet to end may choose any checkpoint of a run that it names.
                    every = is_open and os.path.isdir(inside := RunFolder(path).checkpoints)
                    for used in (path, *(inside.iterdir() if every else ())):
                        named[Path(os.path.realpath(used))] = f"{short(folder.path)} uses it"
    return named


def named_by_links(folder: RunFolder) -> dict[Path, str]:
    """Such as code/current, or a user's own link to a checkpoint."""
    links = (x for path in (folder.path, folder.checkpoints, folder.code) for x in path.glob("*"))
    return {Path(os.path.realpath(x)): f"{short(x)} links to it" for x in links if x.is_symlink()}


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _paths(config: Config, directory: Path) -> Iterator[Path]:
    yield directory / config.task.rpartition(":")[0]
    yield from (directory / word.rpartition("=")[2] for word in config.command)
    params = (text for text in _texts(config.params) if "/" in text and text.isprintable())
    for text in (*config.paths.values(), *params):
        with suppress(KeyError):  # a variable that only the job has
            yield directory / expand_path(text)
    if source := config.init_from:
        with suppress(KeyError):
            yield (path := directory / expand_path(source.path))
            if isinstance(source.checkpoint, int):
                steps = [x for x in RunFolder(path).checkpoint_steps() if x <= source.checkpoint]
                yield from map(RunFolder(path).checkpoint, steps[-1:])
