"""A Job is what to run. A back end only starts, signals and continues it."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from ringleader.cluster.requests import ENTRY, CommandRequest, Kind, RankRequest, TrainRequest
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.rescue import rescued_step
from ringleader.cluster.run.saved_config import write_config
from ringleader.configs.loader import Loaded, load
from ringleader.configs.schema import Resources
from ringleader.configs.staged import staged_names

_FROZEN = "ringleader.launcher.jobs.frozen"


@dataclass(frozen=True)
class Job:
    """Every rank runs `python -m ringleader.trainer CONFIG --run-dir FOLDER REQUEST`."""

    loaded: Loaded
    source: tuple[str, ...]  # CONFIG and its overrides as typed, for errors with the user's lines
    folder: RunFolder
    request: RankRequest = field(default_factory=TrainRequest)
    directory: Path = field(default_factory=Path.cwd)
    code: Path | None = None  # an earlier snapshot to import the user's code from
    fresh: bool = False  # what the folder holds now will be set aside
    back_to: int | None = None  # a checkpoint's step; the later ones will be set aside
    throwaway: bool = False  # a smoke test: no advice about its folder is printed

    @classmethod
    def of_kind(cls, kind: Kind, config: Path, folder: RunFolder) -> Self:
        """As much of a queued job as its records need. It cannot be started."""
        requests = {Kind.TRAIN: TrainRequest(), Kind.COMMAND: CommandRequest()}
        return cls(load(config), (str(config),), folder, requests.get(kind, RankRequest()))

    @property
    def resources(self) -> Resources:
        return self.loaded.config.resources

    @property
    def trains(self) -> bool:
        return isinstance(self.request, TrainRequest)

    @property
    def amend_at(self) -> int | None:
        return self.request.amend_at if isinstance(self.request, TrainRequest) else None

    @property
    def is_command(self) -> bool:
        return isinstance(self.request, CommandRequest)

    @property
    def stages(self) -> bool:
        return bool(staged_names(self.loaded.config))

    @property
    def is_lasting_run(self) -> bool:
        return type(self.request) in (TrainRequest, CommandRequest) and not self.throwaway

    def command(self, config: Path | None = None, code: Path | None = None) -> list[str]:
        """The interpreter's arguments, with `config` in place of what the user typed."""
        source = self.source if config is None else (str(config),)
        words = [*source, "--run-dir", str(self.folder.path), *self.request.arguments()]
        return self.frozen(["-m", ENTRY, *words], code)

    def frozen(self, arguments: list[str], code: Path | None = None) -> list[str]:
        """An interpreter's `-m MODULE ...`, made to import from `code` or the job's snapshot."""
        code = code or self.code
        return ["-P", "-m", _FROZEN, str(code), *arguments] if code else arguments

    def make_folder(self) -> None:
        self.folder.create()
        saved = self.folder.checkpoint_steps() or rescued_step(self.folder) is not None
        if self.is_command or not saved:
            write_config(self.folder, self.loaded.config)


def new_job_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def training_job(config: str, overrides: Sequence[str], run_dir: str | Path | None) -> Job:
    loaded = load(config, overrides)
    return job_of_config(
        loaded, (config, *overrides), RunFolder.at(run_dir or loaded.default_folder)
    )


def job_of_config(loaded: Loaded, source: tuple[str, ...], folder: RunFolder) -> Job:
    """The job that trains the config's task, or runs its command."""
    if loaded.config.command:
        return Job(loaded, source, folder, CommandRequest())
    loaded.check_task_file()
    return Job(loaded, source, folder)
