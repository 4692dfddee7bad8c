"""A Job is what to run. A back end, local or Slurm, only starts, signals and continues it."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.ownership import write_config
from ringleader.configs.loader import Loaded, load
from ringleader.configs.schema import Resources

TRAINER = "ringleader.trainer"
COMMAND = "ringleader.trainer.modes.command"
_FROZEN = "ringleader.launcher.jobs.frozen"


@dataclass(frozen=True)
class Job:
    """Every rank runs `python -m MODULE CONFIG --run-dir FOLDER ARGUMENTS` under its guard."""

    loaded: Loaded
    source: tuple[str, ...]  # CONFIG and its overrides as typed, for errors with the user's lines
    folder: RunFolder
    module: str = TRAINER
    arguments: tuple[str, ...] = ()
    directory: Path = field(default_factory=Path.cwd)
    code: Path | None = None  # an earlier snapshot to import the user's code from
    fresh: bool = False  # what the folder holds now will be set aside
    throwaway: bool = False  # a smoke test: no advice about its folder is printed

    @property
    def resources(self) -> Resources:
        return self.loaded.config.resources

    @property
    def trains(self) -> bool:
        return self.module == TRAINER

    @property
    def is_command(self) -> bool:
        return self.module == COMMAND

    @property
    def is_lasting_run(self) -> bool:
        return self.module in (TRAINER, COMMAND) and not self.throwaway

    def command(self, config: Path | None = None, code: Path | None = None) -> list[str]:
        """The interpreter's arguments, with `config` in place of what the user typed."""
        source = self.source if config is None else (str(config),)
        folder = str(self.folder.path)
        return self.frozen(["-m", self.module, *source, "--run-dir", folder, *self.arguments], code)

    def frozen(self, arguments: list[str], code: Path | None = None) -> list[str]:
        """An interpreter's `-m MODULE ...`, made to import from `code` or the job's snapshot."""
        code = code or self.code
        return ["-P", "-m", _FROZEN, str(code), *arguments] if code else arguments

    def make_folder(self) -> None:
        self.folder.create()
        if self.is_command or not self.folder.checkpoint_steps():
            write_config(self.folder, self.loaded.config)


def new_job_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def training_job(config: str, overrides: Sequence[str], run_dir: str | None) -> Job:
    loaded = load(config, overrides)
    return job_of_config(
        loaded, (config, *overrides), RunFolder.at(run_dir or loaded.default_folder)
    )


def job_of_config(loaded: Loaded, source: tuple[str, ...], folder: RunFolder) -> Job:
    """The job that trains the config's task, or runs its command."""
    if loaded.config.command:
        return Job(loaded, source, folder, COMMAND)
    loaded.check_task_file()
    return Job(loaded, source, folder)


class Backend(Protocol):
    def render(self, job: Job) -> str:
        """The command or script that `start` would run. Changes nothing."""

    def check(self, job: Job) -> None:
        """Raise UsageError for what can be known to fail, before anything is written."""

    def start(self, job: Job) -> Exit:
        """Start the job in its prepared folder, and return its result if this back end waits."""
