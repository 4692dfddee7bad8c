"""On Slurm, the small job that waits for a rung of successive halving and queues the next.

It finds the points in the search's own folder, so later edits of the config do not reach them.
"""

import base64
import hashlib
import json
import logging
import os
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ringleader.cluster.files import unused, write_atomically
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.json_record import Record
from ringleader.cluster.run.saved_config import last_accepted
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load, resolved_text
from ringleader.configs.schema import Config
from ringleader.configs.task_name import SCRIPT
from ringleader.launcher.api import control
from ringleader.launcher.api.launch import launch
from ringleader.launcher.backends.polling import sharing_answers
from ringleader.launcher.backends.registry import backend_for
from ringleader.launcher.commands.sweep.grid import Point
from ringleader.launcher.jobs import snapshot
from ringleader.launcher.jobs.job import Job, job_of_config
from ringleader.launcher.messages import log, say
from ringleader.launcher.target import Target

_MODULE = "ringleader.launcher.commands.sweep.next_rung"  # queued jobs name it, so it never moves
_PLAN = "plan.json"
_SECONDS = 900.0
# The submitting shell's variables. They travel as one more, since a file must not hold secrets.
_ENVIRONMENT = "RINGLEADER_SUBMITTED_ENVIRONMENT"


class Plan(Record):
    points: list[str]  # the names of their run folders, which lie beside the search's folder
    limit: int
    sbatch_args: list[str]

    @classmethod
    def of(cls, search: Path) -> "Plan":
        if plan := cls.read(search / _PLAN):
            return plan
        raise UsageError(f"{search / _PLAN} is gone; give the sweep command again")

    def read_points(self, search: Path) -> list[Point]:
        """Each with the code that was frozen for its first rung."""
        points = []
        for name in self.points:
            folder, path = RunFolder.at(search.parent / name), _config_file(search, name)
            loaded, frozen = load(path), snapshot.current(folder)
            if frozen:
                loaded = replace(loaded, config=frozen.applied_to(loaded.config))
            job = job_of_config(loaded, (str(path),), folder)
            points.append(Point((), replace(job, code=frozen.path if frozen else None)))
        return points


def restore_environment() -> None:
    """What the site's set-up and the guard have set for this job must not reach the points."""
    if packed := os.environ.get(_ENVIRONMENT):
        os.environ.clear()
        os.environ.update(json.loads(zlib.decompress(base64.b64decode(packed))))


@sharing_answers()
def is_active(points: Sequence[Point]) -> bool:
    own = map(RunFolder.at, _folder(points).glob("after-rung-*/"))
    waiting = [folder for folder in own if control.is_active(folder)]
    if points[0].job.fresh:
        for folder in waiting:
            control.refuse_if_active(folder)
    return bool(waiting)


@contextmanager
def _without_cautions() -> Iterator[None]:
    """The follow-up has the points' site and resources, of which the user has just been told."""

    def is_news(record: logging.LogRecord) -> bool:
        return not record.getMessage().startswith(("warning: ", "note: "))

    log.addFilter(is_news)
    try:
        yield
    finally:
        log.removeFilter(is_news)


@_without_cautions()
def rehearse(points: Sequence[Point], target: Target) -> None:
    """A refusal of the follow-up should come before the first rung is queued."""
    try:
        backend_for(_target(target, [])).check(_job(points, 1))
    except UsageError as error:
        raise UsageError(
            f"{error}\n  in the one-rank job that queues the next rung; with --wait, this command "
            "does that itself"
        ) from None


@_without_cautions()
def queue(
    points: Sequence[Point], queued: Sequence[Point], target: Target, limit: int, tried: int
) -> None:
    search = _folder(points)
    folders = [point.job.folder for point in queued if point.job.folder.is_run()]
    submitted = next(filter(None, map(last_accepted, folders)), points[0].job.loaded.config)
    for point in points:  # with the site's file named so that it is found from anywhere
        config = point.job.loaded.config.model_copy(update={"resources": submitted.resources})
        write_atomically(_config_file(search, point.job.folder.path.name), resolved_text(config))
    names = [point.job.folder.path.name for point in points]
    Plan(points=names, limit=limit, sbatch_args=target.sbatch_args).write(search / _PLAN)
    say("\nand a job that then queues the next rung:")
    packed = zlib.compress(json.dumps(dict(os.environ)).encode())
    os.environ[_ENVIRONMENT] = base64.b64encode(packed).decode()
    try:
        launch(_job(points, tried), backend_for(_target(target, folders)))
    finally:
        del os.environ[_ENVIRONMENT]


def _folder(points: Sequence[Point]) -> Path:
    names = " ".join(sorted(point.job.folder.path.name for point in points))
    digest = hashlib.sha256(names.encode()).hexdigest()[:8]
    return points[0].job.folder.path.with_name(f"halving-{digest}")


def _config_file(search: Path, name: str) -> Path:
    return search / "points" / f"{name}.yaml"


def _target(target: Target, after: Sequence[RunFolder]) -> Target:
    paths = [str(folder.path) for folder in after]
    return Target(submit=True, sbatch_args=target.sbatch_args, after=paths, after_any=True)


def _job(points: Sequence[Point], tried: int) -> Job:
    """One rank where the points run, since a partition may take no job without a GPU."""
    search, like = _folder(points), points[0].job
    wanted = like.resources
    seconds = _SECONDS + wanted.save_margin
    small: dict[str, object] = {
        "nodes": 1,
        "ranks_per_node": 1,
        "gpus_per_node": wanted.gpus_per_node and 1,
        "time": wanted.time and min(wanted.time, seconds),
        "stage": [],
        "mail": None,
        "max_total_time": None,
    }
    config = Config.model_validate(
        {
            "name": "halving",
            "description": f"queues rung {tried + 1} of a successive halving",
            "task": SCRIPT,
            "command": [sys.executable, "-m", _MODULE, str(search), str(tried)],
        }
    ).model_copy(update={"resources": wanted.model_copy(update=small)})
    folder = RunFolder.at(unused(search / f"after-rung-{tried}"))
    return job_of_config(replace(like.loaded, config=config), like.source, folder)
