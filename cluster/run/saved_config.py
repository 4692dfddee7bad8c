"""A run's config: config.yaml, or where that is of no use, the copy that its last job kept."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ringleader.cluster.files import write_atomically
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_jobs
from ringleader.cluster.run.ownership import COMMANDS_CONFIG, CONFIG, in_the_way, is_ours
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load, resolved_text
from ringleader.configs.schema import Config
from ringleader.configs.task_name import SCRIPT


class SavedConfig(NamedTuple):
    path: Path
    config: Config | None
    warning: str | None = None


def read_config(folder: RunFolder) -> SavedConfig:
    try:
        config, problem = load(folder.config).config, None
    except UsageError as error:
        config, problem = None, str(error).splitlines()[0]
    if config and _is_config(folder.config):
        return SavedConfig(folder.config, config)
    if (copy := _of_last_job(folder)) and copy.config:
        if copy.config.task == SCRIPT and not _is_config(folder.config):
            return copy  # the command has saved its own config.yaml
        if config is None:
            return copy._replace(warning=f"{copy.path} stands in for config.yaml ({problem})")
    if config or not folder.config.exists():
        return SavedConfig(folder.config, config)
    return SavedConfig(folder.config, None, f"the run's config cannot be read ({problem})")


def config_file(folder: RunFolder) -> Path:
    return read_config(folder).path


def usable_config(folder: RunFolder, warn: Callable[[str], None]) -> Path:
    """For a job that has no other to go by."""
    path, config, warning = read_config(folder)
    if config is None:
        raise UsageError(
            f"{warning or f'{path} is missing'}; put back a copy, or go on with "
            f"`ringleader run CONFIG --run-dir {folder.path}`"
        )
    if warning:
        warn(f"warning: {warning}")
    return path


def last_accepted(folder: RunFolder) -> Config | None:
    """A job's copy comes first, since config.yaml may have been edited."""
    return (_of_last_job(folder) or read_config(folder)).config


def write_config(folder: RunFolder, config: Config) -> None:
    """A task's run may have had its config edited, but a command may have saved its own."""
    if config.task == SCRIPT and not _is_config(folder.config):
        return
    if folder.config.exists() and _loaded(folder.config) is None and folder.config.stat().st_size:
        folder.move_aside(folder.config, "damaged")
    write_atomically(folder.config, resolved_text(config))


def refuse_foreign_config(folder: RunFolder, config: Config) -> None:
    """A command may not replace a task's config, nor a task the one that a command saved."""
    saved = read_config(folder)
    of_command = saved.config is not None and saved.config.task == SCRIPT
    if config.task == SCRIPT:
        foreign = not (of_command or is_ours(folder.config, COMMANDS_CONFIG))
    else:
        foreign = of_command and not _is_config(folder.config)
    if foreign:
        raise in_the_way(folder.config)


def _of_last_job(folder: RunFolder) -> SavedConfig | None:
    for job in reversed(read_jobs(folder)):
        if config := _loaded(path := folder.job_config(job.id)):
            return SavedConfig(path, config)
    return None


def _loaded(path: Path) -> Config | None:
    with suppress(UsageError):
        return load(path).config
    return None


def _is_config(path: Path) -> bool:
    return is_ours(path, CONFIG) or is_ours(path, COMMANDS_CONFIG)
