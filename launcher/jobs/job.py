"""A Job is what to run. A back end, local or Slurm, only starts, signals and continues it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ringleader.cluster.folder import RunFolder
from ringleader.cluster.protocol import Exit
from ringleader.configs.loader import Loaded, load
from ringleader.configs.schema import Resources

TRAINER = "ringleader.trainer"


@dataclass(frozen=True)
class Job:
    """Every rank runs `python -m MODULE CONFIG --run-dir FOLDER ARGUMENTS` under its guard."""

    loaded: Loaded
    source: tuple[str, ...]  # CONFIG and its overrides as typed, for errors with the user's lines
    folder: RunFolder
    module: str = TRAINER
    arguments: tuple[str, ...] = ()
    directory: Path = field(default_factory=Path.cwd)

    @property
    def resources(self) -> Resources:
        return self.loaded.config.resources

    @property
    def trains(self) -> bool:
        return self.module == TRAINER

    def command(self, config: Path | None = None) -> list[str]:
        """The interpreter's arguments, with `config` in place of what the user typed."""
        source = self.source if config is None else (str(config),)
        return ["-m", self.module, *source, "--run-dir", str(self.folder.path), *self.arguments]


def training_job(config: str, overrides: Sequence[str], run_dir: str | None) -> Job:
    loaded = load(config, overrides)
    loaded.check_task_file()
    return Job(loaded, (config, *overrides), RunFolder.at(run_dir or loaded.default_folder))


class Backend(Protocol):
    def render(self, job: Job) -> str:
        """The command or script that `start` would run. Changes nothing."""

    def check(self, job: Job) -> None:
        """Raise UsageError for what can be known to fail, before anything is written."""

    def start(self, job: Job) -> Exit:
        """Start the job in its prepared folder, and return its result if this back end waits."""
