"""The user's code as it was when a job was made: `code/<job>/` in the run folder."""

import hashlib
import os
import shutil
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from ringleader.cluster.run.checkpoints import file_sha256
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.json_record import DamagedRecord, Record
from ringleader.configs.command import script_place
from ringleader.configs.errors import UsageError
from ringleader.configs.schema import Config
from ringleader.configs.task_name import TaskName
from ringleader.launcher.jobs.project import CONTENTS, Project, find_project, git
from ringleader.launcher.messages import tell

_CURRENT = "current"


class Contents(Record):
    """snapshot.json. Paths inside the snapshot are relative, so that a run folder can move."""

    task_file: str | None = None
    import_path: list[str] = []
    origins: dict[str, str] = {}  # where each of its folders was copied from
    git_commit: str | None = None
    packages: dict[str, str] = {}
    files: dict[str, str] = {}  # the `digest` of each, which tells them from what came later


@dataclass(frozen=True)
class Snapshot:
    path: Path
    contents: Contents

    @classmethod
    def at(cls, path: Path) -> "Snapshot":
        contents = Contents.read(path / CONTENTS)
        if contents is None:
            raise UsageError(
                f"the frozen code in {path} is gone; `submit` or `run` the config anew"
            )
        return cls(path, contents)

    @property
    def import_path(self) -> list[Path]:
        return [self.path / entry for entry in self.contents.import_path]

    def applied_to(self, config: Config) -> Config:
        if self.contents.task_file is None:
            return config
        if config.command and (place := script_place(config.command)) is not None:
            command = list(config.command)
            command[place] = str(self.path / self.contents.task_file)
            return config.model_copy(update={"command": command})
        task = f"{self.path / self.contents.task_file}:{TaskName.parse(config.task).attribute}"
        return config.model_copy(update={"task": task})


def current(folder: RunFolder) -> Snapshot | None:
    """The code that `resume` uses; None if the run last used the user's own files."""
    link = folder.code / _CURRENT
    try:
        return Snapshot.at(folder.code / link.readlink()) if link.is_symlink() else None
    except DamagedRecord as error:
        tell(f"warning: {error}; so what the task imports may not be the frozen code")
        return None


def make_current(folder: RunFolder, code: Path | None) -> None:
    link = folder.code / _CURRENT
    if link.is_symlink():
        link.unlink()
    if code is not None:
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(os.path.relpath(code, folder.code))


def freeze(
    config: Config, directory: Path, folder: RunFolder, name: str, code: Path | None
) -> Snapshot:
    """Take a snapshot for the job `name`, unless it is to use the one at `code`."""
    if code is None:
        code = folder.code / name
        _copy(find_project(config, directory, folder), directory, code)
    make_current(folder, code)
    return Snapshot.at(code)


def digest(path: Path) -> str:
    """Of a link, it stands for where it points."""
    if path.is_symlink():
        return hashlib.sha256(os.fsencode(os.readlink(path))).hexdigest()
    return file_sha256(path)


def git_commit(directory: Path) -> str | None:
    """The checked-out commit, with `-dirty` if tracked files differ from it."""
    options = ["--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return git(directory, "describe", *options, seconds=10).strip() or None


def _copy(project: Project, directory: Path, code: Path) -> None:
    for name in project.roots.values():
        (code / name).mkdir(parents=True, exist_ok=True)
    for source, place in (*project.copied.items(), *project.linked.items()):
        target = code / place
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        if source in project.linked:
            target.symlink_to(source)
        else:
            shutil.copy(source, target)
    versions = {str(package.name): str(package.version) for package in distributions()}
    places = (*project.copied.values(), *project.linked.values())
    Contents(
        task_file=project.task_file,
        import_path=project.import_path,
        origins={name: str(root) for root, name in project.roots.items()},
        git_commit=git_commit(next(iter(project.roots), directory)),
        packages=dict(sorted(versions.items())),
        # A record cannot hold a name that is not UTF-8.
        files={place: digest(code / place) for place in places if place.isprintable()},
    ).write(code / CONTENTS)
