"""The launcher for scripts and notebooks: keywords in, plain data out. See docs/python.md."""

import atexit
import math
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import latest_fit
from ringleader.cluster.run.ownership import own_tables
from ringleader.cluster.run.resume_rules import is_complete
from ringleader.cluster.run.saved_config import last_accepted, read_config
from ringleader.cluster.run.tables import read_rows
from ringleader.configs.errors import UsageError, suggestion
from ringleader.launcher.api import control
from ringleader.launcher.api.handle import RunHandle
from ringleader.launcher.api.launch import launch, train
from ringleader.launcher.api.resume import resumed_job
from ringleader.launcher.backends.registry import backend_for
from ringleader.launcher.jobs.job import Job, training_job
from ringleader.launcher.messages import tell
from ringleader.launcher.summary import short
from ringleader.launcher.target import Target, as_overrides

Settings = Mapping[str, object]
_HERE = ("ranks", "hosts", "hostfile")
_QUEUED = (
    *("site", "nodes", "ranks_per_node", "gpu_type", "time", "account", "partition"),
    *("sbatch_args", "after"),
)


class Run:
    """A run folder, and whatever job is at work in it. `run`, `submit` and `attach` return one."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._job: RunHandle | None = None  # started through this object, and not yet seen to end
        self._watch: control.Watch | None = None

    def __repr__(self) -> str:
        return f"<Run {self.path}>"

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def path(self) -> Path:
        return self._folder.path

    def wait(self, timeout: float | None = None) -> str | None:
        """Returns "finished", "stopped" or "failed", or None after `timeout` seconds.

        Ctrl-C ends only the waiting. A refusal that only the task can make, as of its `params`, is
        raised by the first call of any method after the ranks have started.
        """
        seconds = math.inf if timeout is None else timeout
        deadline = time.monotonic() + seconds
        over = self._wait_for_job(seconds) and self._wait_for_folder(deadline)
        return self.status()["state"] if over else None

    def status(self) -> dict[str, Any]:
        """What `ringleader status --json` prints."""
        self._wait_for_job(0)
        return control.status(RunFolder.existing(self.path))

    def metrics(self, split: str = "validation") -> list[dict[str, float]]:
        """The rows of metrics/<split>.csv so far."""
        self._wait_for_job(0)
        _, fit = latest_fit(RunFolder.existing(self.path))
        known = {"train", "validation", "test", *(path.stem for path in own_tables(fit))}
        if split not in known and (config := read_config(fit).config):
            known |= {*(config.validation.splits or ()), *(config.test.splits or ())}
        if split not in known:
            raise UsageError(f"{self.path} has no split {split!r}; {suggestion(split, known)}")
        return read_rows(fit.table(split))

    def stop(self, wait: bool = True) -> None:
        """Have the run save and end, or leave the queue."""
        self._wait_for_job(0)
        control.stop(self._folder, wait)
        if wait:
            self._wait_for_job(math.inf)

    def resume(
        self,
        settings: Settings | None = None,
        *,
        amend: Settings | None = None,
        from_step: int | str | None = None,
        **placement: Any,
    ) -> Self:
        """Resume, where the run last ran unless options of `run` or `submit` say otherwise.

        `submit=True` moves it to Slurm. `amend` is a dict like `settings`, and changes
        hyperparameters from `from_step` on, or else from the last checkpoint.
        """
        self._wait_for_job(0)
        job, target = resumed_job(
            RunFolder.existing(self.path),
            as_overrides(settings or {}),
            _target(placement, (*_HERE, "submit", *_QUEUED)),
            None if from_step is None else str(from_step),
            amendments=as_overrides(amend or {}),
        )
        return self._following(launch(job, backend_for(target)), target)

    def _following(self, job: RunHandle, target: Target) -> Self:
        self._job, self._watch = job, None
        if not target.queued:
            atexit.register(_stop_at_exit, job, os.getpid())
        return self

    def _wait_for_job(self, seconds: float) -> bool:
        """Some refusals come only from the task, once the ranks have started."""
        if (job := self._job) and (outcome := job.wait(seconds, tells_refusal=False)):
            self._job = None
            if outcome.exit == Exit.USAGE and outcome.failure:
                raise UsageError(outcome.failure.cause)
        return self._job is None

    def _wait_for_folder(self, deadline: float) -> bool:
        watch = self._watch = self._watch or control.Watch(self._folder)
        while watch.is_active():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            watch.pause(left)
        self._watch = None
        return True


def run(
    config: str | os.PathLike[str],
    settings: Settings | None = None,
    *,
    run_dir: str | os.PathLike[str] | None = None,
    fresh: bool = False,
    **placement: Any,
) -> Run:
    """Start training here, and return at once. The same call again resumes.

    `settings` are values by dotted key, such as {"train.optimizer.lr": 3e-4}.
    `placement`: ranks, hosts, hostfile.
    For a program of your own: run("script", {"command": ["python", "train.py"]}).

    `paths`, `train.length`, `validate` and `test` do not choose the run folder, so to compare
    values of those, give each call a `run_dir`.
    """
    return _started(config, settings or {}, _target(placement, _HERE), run_dir, fresh)


def submit(
    config: str | os.PathLike[str],
    settings: Settings | None = None,
    *,
    run_dir: str | os.PathLike[str] | None = None,
    fresh: bool = False,
    **placement: Any,
) -> Run:
    """Queue training as a Slurm job, which outlives this program.

    `placement`: site, nodes, ranks_per_node, gpu_type, time, account, partition, sbatch_args
    (a list), and after (a Run, its path or a list of those). The rest is as for `run`.
    """
    target = _target(placement, _QUEUED, submit=True)
    return _started(config, settings or {}, target, run_dir, fresh)


def attach(path: str | os.PathLike[str]) -> Run:
    """The run in this folder, whoever started it and whether or not it is still going."""
    return Run(RunFolder.existing(Path(path).expanduser()))


def _started(
    config: str | os.PathLike[str],
    settings: Settings,
    target: Target,
    run_dir: str | os.PathLike[str] | None,
    fresh: bool,
) -> Run:
    if not isinstance(config, str | os.PathLike) or not isinstance(settings, Mapping):
        raise UsageError(
            'give a config\'s path or name, and then a dict such as {"train.optimizer.lr": 3e-4}'
        )
    task = settings.get("task", "")
    if isinstance(task, type) or str(task).startswith("__main__:"):
        raise UsageError(
            "the ranks are processes of their own, and cannot see this one's classes; put the "
            'task in a file (in a notebook, with %%writefile) and name it as "file.py:Class"'
        )
    folder = None if run_dir is None else Path(run_dir).expanduser()
    if not fresh:
        _refuse_if_anothers(training_job(os.fspath(config), as_overrides(settings), folder))
    job = train(os.fspath(config), settings, target, folder, fresh)
    return Run(job.folder)._following(job, target)  # noqa: SLF001


def _refuse_if_anothers(job: Job) -> None:
    """These settings give no new folder, so a loop over them would get one run's scores for all."""
    folder, now = job.folder, job.loaded.config
    if not (job.trains and folder.checkpoint_steps() and (was := last_accepted(folder))):
        return
    names = {"paths": "paths"}
    if is_complete(folder, now):
        names |= {"train.length": "train.length", "validate": "validation", "test": "test"}
    for key, name in names.items():
        if attrgetter(name)(was) != attrgetter(name)(now):
            raise UsageError(
                f"{short(folder.path)} holds a run with other settings for {key}; give this one "
                "a run_dir= of its own, or go on with that one by attach(path).resume(settings)"
            )


def _target(placement: Mapping[str, Any], known: Sequence[str], **fixed: Any) -> Target:
    for name in placement.keys() - known:
        raise UsageError(f"unknown option {name}; {suggestion(name, known)}")
    given = {name: _as_text(value) for name, value in placement.items() if value is not None}
    if isinstance(given.get("after"), str):
        given["after"] = [given["after"]]
    try:
        target = TypeAdapter(Target).validate_python(given | fixed)
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Input ")
        raise UsageError(f"{first['loc'][0]}: {problem}, not {first['input']!r}") from None
    if target.ranks is not None and target.ranks < 1:
        raise UsageError(f"ranks: should be at least 1, not {target.ranks}")
    return target


def _as_text(value: object) -> object:
    """Paths and runs, alone or in a list."""
    if isinstance(value, list | tuple):
        return list(map(_as_text, value))
    return os.path.expanduser(value) if isinstance(value, os.PathLike) else value


def _stop_at_exit(job: RunHandle, starter: int) -> None:
    """The ranks would stop by themselves, but unannounced, and only after the program's end."""
    if os.getpid() == starter and not job.wait(0):
        tell(f"warning: this program ends before {short(job.folder.path)}, which saves and stops")
        with suppress(KeyboardInterrupt):
            job.stop("the program that started it ended")
            job.wait()
