"""The three ways to name a task, and finding its source without importing it."""

import hashlib
import os
import site
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from ringleader.configs.errors import suggestion

BUILT_IN = {
    "audiovisual": "ringleader.trainer.tasks.audiovisual.alignment:Alignment",
    "audiovisual-action": "ringleader.trainer.tasks.audiovisual.action:Action",
    "audiovisual-separation": "ringleader.trainer.tasks.audiovisual.separation:Separation",
    "capsules": "ringleader.trainer.tasks.capsules.task:Capsules",
    "classify": "ringleader.trainer.tasks.classify:Classify",
    "compress": "ringleader.trainer.tasks.compress.task:Compress",
    "denoise": "ringleader.trainer.tasks.denoise:Denoise",
    "flow": "ringleader.trainer.tasks.flow.task:Flow",
}
# No task at all: the config's `command` does the training.
SCRIPT = "script"


@dataclass(frozen=True)
class TaskName:
    location: str  # a module's name or a file's path
    attribute: str
    identity: str  # the same wherever the file is moved or frozen

    @classmethod
    def parse(cls, text: str) -> "TaskName":
        if text == SCRIPT:
            return cls("", "", text)
        location, _, attribute = BUILT_IN.get(text, text).rpartition(":")
        if location.endswith(".py") and attribute.isidentifier():
            return cls(location, attribute, f"{Path(location).name}:{attribute}")
        if all(part.isidentifier() for part in (*location.split("."), attribute)):
            return cls(location, attribute, text)
        raise ValueError(
            f"{text!r} is not file.py:Class, module:Class or a built-in task; "
            + suggestion(text, BUILT_IN)
        )

    @property
    def is_file(self) -> bool:
        return self.location.endswith(".py") or "/" in self.location

    def source(self) -> Path | None:
        if not self.location:
            return None
        if self.is_file:
            return Path(self.location)
        if self.location.startswith("ringleader.trainer."):
            trainer = find_spec("ringleader.trainer")
            assert trainer is not None and trainer.origin is not None
            inside = self.location.split(".")[2:]
            return Path(trainer.origin).parent.joinpath(*inside).with_suffix(".py")
        return _find_module(self.location)

    def source_digest(self) -> str | None:
        return file_digest(self.source())

    def source_of_import(self, module: str) -> Path | None:
        """Where the task would find this module. A file's neighbours come first."""
        return _find_module(module, [os.path.dirname(self.location)] * self.is_file)

    def imports(self) -> dict[str, Path]:
        """In a process that has built the task: the user's other modules, by name."""
        if not (own := self.source()) or self.location.startswith("ringleader."):
            return {}
        files = {
            name: getattr(module, "__dict__", {}).get("__file__")
            or ""  # which wakes no lazy module
            for name, module in list(sys.modules.items())
            if not name.startswith(("ringleader.", "__", "sitecustomize"))
        }
        paths = {name: Path(file) for name, file in files.items() if str(file).endswith(".py")}
        users = {name: path.absolute() for name, path in paths.items() if not is_installed(path)}
        return {name: path for name, path in users.items() if path != own.absolute()}


def file_digest(path: Path | None) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path and path.is_file() else None


def is_installed(path: Path) -> bool:
    if not {"site-packages", "dist-packages"}.isdisjoint(path.parts):
        return True
    libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return path.is_relative_to(libraries[0]) or any(
        path.resolve().is_relative_to(Path(folder).resolve()) for folder in libraries
    )


def _find_module(name: str, first: Sequence[str] = ()) -> Path | None:
    origin = None
    folders = [*first, *([] if sys.flags.safe_path else [os.getcwd()]), *sys.path]
    for part in name.split("."):
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return None
        origin = spec.origin
        folders = [os.path.join(folder, part) for folder in folders]
    return Path(origin) if origin else None
