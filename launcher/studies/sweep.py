"""Running the unfinished points of a sweep, one after another here or as one Slurm job array."""

import json
import time
from dataclasses import replace

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import unused
from ringleader.configs.errors import UsageError
from ringleader.configs.units import counted
from ringleader.launcher.ask import Interpreter, NoAnswer, ask, own_interpreter
from ringleader.launcher.console import say, tell
from ringleader.launcher.jobs import control
from ringleader.launcher.jobs.job import Backend
from ringleader.launcher.listing import ranked_statuses, runs_table
from ringleader.launcher.local.backend import Local
from ringleader.launcher.slurm.backend import Slurm
from ringleader.launcher.studies.grid import Point
from ringleader.launcher.summary import program, short


def sweep(points: list[Point], backend: Backend, throttle: int, fresh: bool, dry_run: bool) -> Exit:
    """`throttle` is how many points of a job array may run at once."""
    due = [replace(p, job=replace(p.job, fresh=fresh)) for p in _unfinished(points, fresh)]
    root, code = points[0].job.folder.path.parent, Exit.FINISHED
    if due and isinstance(backend, Slurm):
        code = _as_array(due, backend, throttle, dry_run)
    elif due and isinstance(backend, Local):
        code = _in_turn(due, backend, dry_run)
    if not dry_run:
        statuses = ranked_statuses(p.job.folder for p in points if p.job.folder.is_run())
        # A point that `run` had finished before has no description of its settings.
        texts = {str(p.job.folder.path): p.job.loaded.config.description for p in points}
        say(f"\n{runs_table([s | {'description': texts[s['path']]} for s in statuses])}")
        if any(status["state"] in ("pending", "running") for status in statuses):
            say(f"\nto see the ranking later: {program('ringleader')} runs {short(root)}")
        elif code != Exit.FINISHED:
            say("\nthe same command again does only what is unfinished")
    return code


def _unfinished(points: list[Point], fresh: bool) -> list[Point]:
    idle = [point for point in points if fresh or not control.is_active(point.job.folder)]
    due = [point for point in idle if control.needs_work(point.job, fresh)]
    counts = {
        "finished": len(idle) - len(due),
        "queued or running": len(points) - len(idle),
    }
    done = "".join(f"{count} {state}, " for state, count in counts.items() if count)
    tell(f"{counted(len(points), 'point')}: {done}{len(due)} to do")
    return due


def _in_turn(due: list[Point], backend: Local, dry_run: bool) -> Exit:
    if dry_run:
        for point in due:
            say(backend.render(point.job))
        return Exit.FINISHED
    # The smallest batch is the one that may be too small for the ranks.
    backend.check(min((p.job for p in due), key=lambda job: job.loaded.config.train.batch_size))
    if due[1:]:
        _check_params(due, own_interpreter)
    codes = set()
    for number, point in enumerate(due, 1):
        say(f"\n--- point {number} of {len(due)}: {point.label}")
        try:
            code = control.launch(point.job, backend, point.job.fresh)
        except UsageError as error:
            tell(f"error: {error}")
            code = Exit.FAILED
        except KeyboardInterrupt:
            return Exit.STOPPED
        if backend.signalled or code == Exit.INTERRUPTED:
            return Exit.STOPPED if backend.signalled else code
        codes.add(code)
    if codes & {Exit.FAILED, Exit.USAGE}:
        return Exit.FAILED
    return max(codes)


def _as_array(due: list[Point], backend: Slurm, throttle: int, dry_run: bool) -> Exit:
    jobs = [point.job for point in due]
    folder = unused(jobs[0].folder.path.with_name(f"sweep-{time.strftime('%Y%m%d-%H%M%S')}"))
    script = backend.render_array(jobs, throttle, folder)  # which refuses what no array can hold
    if dry_run:
        say(script.rstrip("\n"))
        return Exit.FINISHED
    backend.check(jobs[0])
    if others := [point for point in due if _task_of(point) != _task_of(due[0])]:
        try:
            _check_params(others, backend.interpreter(jobs[0]), "--partial")
        except NoAnswer:
            tell("not checked: the params of the later points (the site's Python fails here)")
    for job in jobs:
        control.prepare(job, job.fresh)
    return backend.start_array(jobs, throttle, folder)


def _check_params(points: list[Point], interpreter: Interpreter, *options: str) -> None:
    """Only the task knows its params. One process answers for all, since importing it is slow."""
    sources = {_task_of(point): json.dumps(point.job.source) for point in points}
    for text in ask("params", [*options, *sources.values()], interpreter)["unchecked"]:
        tell(f"not checked: {text}")


def _task_of(point: Point) -> str:
    config = point.job.loaded.config
    return json.dumps([config.task, config.params], sort_keys=True)
