"""Which of the user's files are code, to be frozen, and which are data, to be left in place."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.command import PythonCall, script_place
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import expand_path
from ringleader.configs.schema import Config
from ringleader.configs.task_name import TaskName, is_installed
from ringleader.launcher.probe import probe

CONTENTS = "snapshot.json"
MAX_BYTES = 50 << 20
MAX_FILES = 10_000

_PROJECT = "project"
_DATA_SUFFIXES = {
    *(".npy", ".npz", ".h5", ".hdf5", ".tfrecord", ".tfrecords", ".parquet", ".nc"),
    *(".safetensors", ".keras", ".ckpt", ".pt", ".pth", ".sif", ".sqsh"),
    *(".gz", ".tgz", ".tar", ".zip", ".xz", ".bz2", ".zst"),
}
_ENVIRONMENT_SIGNS = ("pyvenv.cfg", "conda-meta")


@dataclass
class Project:
    """Files by their path now, each with its place in the snapshot."""

    roots: dict[Path, str] = field(default_factory=dict)
    copied: dict[Path, str] = field(default_factory=dict)
    # Data that the code may look for beside itself.
    linked: dict[Path, str] = field(default_factory=dict)
    task_file: str | None = None
    import_path: list[str] = field(default_factory=list)

    def place(self, path: Path) -> str | None:
        for root, name in self.roots.items():
            if path.is_relative_to(root):
                return str(name / path.relative_to(root))
        return None


def find_project(config: Config, directory: Path, folder: RunFolder) -> Project:
    """The task's project whole, and the Python code in the user's other import folders."""
    project, directory = Project(), directory.resolve()
    task = _entry_point(config, directory)
    source = task.source()
    if source is None or task.location.startswith("ringleader.") or is_installed(source):
        return project
    source = source.parent.resolve() / source.name
    depth = 0 if task.is_file else task.location.count(".") + (source.stem == "__init__")
    home = source.parents[depth]
    left = {folder.path.resolve()}
    for text in config.paths.values():
        with suppress(KeyError):  # a variable that only the job has
            left.add(Path(os.path.realpath(directory / expand_path(text))))

    for root in (*_roots_around(home, directory), home):
        project = Project({root: _PROJECT})
        _collect(project, root, left - set(source.parents), packages_only=False)
        if source in project.copied:
            break
    project.copied[source] = str(project.place(source))
    project.task_file = project.place(source) if task.is_file else None
    for entry in dict.fromkeys([directory, *own_import_folders()]):
        if project.place(entry) is None:
            project.roots[entry] = f"imports-{len(project.roots)}"
            _collect(project, entry, left | set(project.roots), packages_only=True)
        project.import_path.append(str(project.place(entry)))
    _refuse_if_oversized(project)
    return project


def _entry_point(config: Config, directory: Path) -> TaskName:
    """A command's script or module stands where a task's would."""
    if not config.command:
        return TaskName.parse(config.task)
    call, place = PythonCall.parse(config.command), script_place(config.command)
    if place is not None and (script := directory / config.command[place]).is_file():
        return TaskName(str(script), "", config.task)
    return TaskName(call.target if call and call.kind == "-m" else "", "", config.task)


def _roots_around(home: Path, directory: Path) -> list[Path]:
    """Folders that may be the project, the widest first."""
    for root in (home, *home.parents):
        if root.name == _PROJECT and root.with_name(CONTENTS).is_file():
            return [root]  # the frozen task of another run, as when that run is scored
    top = git(home, "rev-parse", "--show-toplevel").removesuffix("\n")
    candidates = [*([Path(top)] if top else []), directory]
    # A home folder holds everything that its user has.
    return [
        root
        for root in candidates
        if home.is_relative_to(root) and not Path.home().resolve().is_relative_to(root)
    ]


def own_import_folders() -> list[Path]:
    """What PYTHONPATH and editable installs add to the import path."""
    added = sys.path if sys.flags.safe_path else sys.path[1:]  # the first is the program's folder
    entries = [Path(entry).resolve() for entry in added if os.path.isdir(entry)]
    return [entry for entry in entries if not is_installed(entry)]


def _collect(project: Project, root: Path, left: set[Path], packages_only: bool) -> None:
    listing = git(
        root, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    )
    ignored = {root / name for name in listing.split("\0") if name}
    folders, seen = [root], {root}
    while folders and len(project.copied) + len(project.linked) <= MAX_FILES:
        folder = folders.pop()
        for path in _entries(folder):
            if path.resolve() in left or (packages_only and folder == root and not _is_code(path)):
                continue
            place = str(project.roots[root] / path.relative_to(root))
            is_data = path in ignored or path.suffix in _DATA_SUFFIXES or path.is_symlink()
            if is_data and not _is_code(path):
                # A link to what holds the run folder would lead from the snapshot back to itself.
                if not any(inner.is_relative_to(path.resolve()) for inner in left):
                    project.linked[path] = place
            elif path.is_file():
                project.copied[path] = place
            elif path.is_dir() and path.resolve() not in seen:
                seen.add(path.resolve())
                folders.append(path)


def _entries(folder: Path) -> list[Path]:
    """All but hidden files, caches, job logs, environments, run folders and what is unreadable."""
    return [
        path
        for path in sorted(folder.iterdir())
        if not (
            path.name.startswith(".") or path.name == "__pycache__" or path.match("slurm-*.out")
        )
        and os.access(path, os.R_OK | (os.X_OK if os.path.isdir(path) else 0))
        and not any((path / sign).exists() for sign in _ENVIRONMENT_SIGNS)
        and not RunFolder(path).is_run()
    ]


def _is_code(path: Path) -> bool:
    return path.suffix == ".py" or (path / "__init__.py").is_file()


def git(directory: Path, *arguments: str, seconds: float = 60) -> str:
    return probe("git", *arguments, cwd=directory, seconds=seconds, errors="surrogateescape").stdout


def _refuse_if_oversized(project: Project) -> None:
    sizes = sorted(((path.stat().st_size, path) for path in project.copied), reverse=True)
    total, count = sum(size for size, _ in sizes), len(project.copied) + len(project.linked)
    if total <= MAX_BYTES and count <= MAX_FILES:
        return
    excess = f"{total / 2**20:,.0f} MB" if total > MAX_BYTES else f"more than {MAX_FILES:,} files"
    raise UsageError(
        f"a snapshot of {next(iter(project.roots))} would hold {excess}, and the limit is "
        f"{MAX_BYTES >> 20} MB in {MAX_FILES:,} files. The largest are:\n"
        + "".join(f"  {size / 2**20:8.1f} MB  {path}\n" for size, path in sizes[:5])
        + "Name data under `paths` in the config, have git ignore it, or move it elsewhere."
    )
