"""What is installed, read from files: importing Horovod or TensorFlow would take seconds."""

import importlib.util
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Label:
    """How one of our builds was made. It travels in the wheel's local version."""

    patches: str
    key: str
    for_gpus: bool = False

    def __str__(self) -> str:
        # The letters keep a digest of digits alone from being normalised as a number.
        return f"ringleader.{'nccl' if self.for_gpus else 'cpu'}.p{self.patches}.k{self.key}"

    @classmethod
    def parse(cls, version: str) -> "Label | None":
        match = re.search(r"\+ringleader\.(.+)\.p(\w+)\.k(\w+)$", version)
        if not match:
            return None
        return cls(match[2], match[3], match[1] != "cpu")


@dataclass(frozen=True)
class Horovod:
    folder: Path
    label: Label | None
    """None for a Horovod that someone else built."""


def package_folder(name: str) -> Path | None:
    spec = importlib.util.find_spec(name)
    # A bare folder of that name, such as one left by an uninstall, has no origin.
    return Path(spec.origin).parent if spec and spec.origin else None


def copies(name: str) -> list[Path]:
    """The package's folders on the import path. The first hides the others."""
    found = (Path(entry, name).resolve() for entry in sys.path if os.path.isabs(entry))
    return [folder for folder in dict.fromkeys(found) if (folder / "__init__.py").is_file()]


def providers(folder: Path) -> dict[str, str]:
    """The versions, by name, of the distributions that have put their files in this package."""
    records = sorted(folder.parent.glob(f"{folder.name}*.dist-info/RECORD"))
    own = (x for x in records if f"\n{folder.name}/__init__.py," in f"\n{x.read_text('utf-8')}")
    return dict(x.parent.stem.split("-", 1) for x in own)


def horovod() -> Horovod | None:
    if (folder := package_folder("horovod")) is None:
        return None
    # From the record beside the package, so that it is the version of this very copy.
    record = next(folder.parent.glob("horovod-*.dist-info"), None)
    return Horovod(folder, Label.parse(record.stem) if record else None)


def has_silent_keras_fault() -> bool | None:
    """Whether Horovod's DistributedOptimizer would let each rank train its own model.

    None where there is no Horovod or no Keras, or their files do not tell.
    """
    found, keras = horovod(), package_folder("keras")
    if found is None or keras is None:
        return None
    legacy = os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True")
    is_keras_3 = (keras / "src" / "ops").is_dir()
    if not is_keras_3 or (legacy and package_folder("tf_keras")):
        return False
    try:
        wrapper = (found.folder / "_keras" / "__init__.py").read_text(encoding="utf-8")
    except OSError:
        return None
    # Keras 3 updates through `apply`, so a site's own mend has to override that.
    return "keras3.distributed_copy" not in wrapper and "def apply(" not in wrapper
