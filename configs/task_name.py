"""The three ways to name a task, and finding its source without importing it."""

import hashlib
import os
import sys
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
        origin = None
        folders = sys.path if sys.flags.safe_path else [os.getcwd(), *sys.path]
        for part in self.location.split("."):
            spec = PathFinder.find_spec(part, folders)
            if spec is None:
                return None
            origin = spec.origin
            folders = [os.path.join(folder, part) for folder in folders]
        return Path(origin) if origin else None

    def source_digest(self) -> str | None:
        source = self.source()
        if source is None or not source.is_file():
            return None
        return hashlib.sha256(source.read_bytes()).hexdigest()
