"""What a user's program is, as far as its words and its own files tell. Nothing of it is run.

It reads the command, the scripts that this names, and the user's own modules that those import, up
to 200 files. It does not look into installed packages.
"""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_MOST_FILES, _MOST_CHARACTERS = 200, 1 << 20
_COMMENT = re.compile(r"(^|\s)#.*")
_IMPORT = re.compile(
    r"(?:^|[;:\"'])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*|[\w., \t]+)", re.M
)
_NAMED = re.compile(r"(?<![\w./+~-])[\w./+~-]+\.(?:py|sh)\b|(?<=\s-m\s)[\w.]+")
_LAUNCHER = re.compile(
    r"(?:^|[\s/\"'(])(?:torchrun|accelerate\s+launch|torch\.distributed\.(?:run|launch)|deepspeed)"
    r"[\s\\]+(?:[-$\"']|\S+\.py\b)"
)
# Where a launcher's name is only a word, as in `--strategy deepspeed` or a script's arguments.
_MENTION = re.compile(
    r"\b(import|install)[ \t][^;&|\n]*|--[\w-]+[\s=]+\S*deepspeed\s"
    r"|(?<=\.py)[\"']?[ \t](\\\n|[^;&|\n])*"
)
_VARIABLE = re.compile(
    r"[\"'](LOCAL_)?(RANK|WORLD_SIZE)[\"']|\$\{?(LOCAL_)?(RANK|WORLD_SIZE)\b"
    r"|\b(MASTER_ADDR|MASTER_PORT|init_process_group)\b"
)


@dataclass(frozen=True)
class ProgramSource:
    shell: str  # the command line, and the shell scripts that it names
    python: str  # the Python files that those name, and the user's modules that they import
    files: tuple[Path, ...] = ()  # where both come from

    @classmethod
    def read(cls, command: Sequence[str], folders: Sequence[Path]) -> Self:
        """Names are looked for beside the file that has them, and then in `folders`."""
        shell, python, read = [shlex.join(command)], [], []
        names = [*(word for word in command if "/" in word), *_NAMED.findall(shell[0])]
        paths = list(dict.fromkeys(_files(names, folders)))
        for path in paths:  # which grows
            if text := _text(path):
                read.append(path)
            if path.suffix == ".py":
                python.append(text)
                names = list(_imported(text))
            else:
                shell.append(text)
                names = _NAMED.findall(text)
            script = next((x for x in paths if x.suffix == ".py"), path)
            for found in _files(names, [path.parent, script.parent, *folders]):
                if found not in paths and len(paths) < _MOST_FILES:
                    paths.append(found)
        return cls("\n".join([*shell, ""]), "\n".join(python), tuple(read))

    def imports(self, *packages: str) -> bool:
        starts = tuple(f"{package}." for package in packages)
        return any(f"{x}.".startswith(starts) for x in _imported(f"{self.shell}\n{self.python}"))

    @property
    def is_launcher(self) -> bool:
        """It starts workers of its own, as torchrun does."""
        return bool(_LAUNCHER.search(_MENTION.sub("", self.shell)))

    @property
    def names_variables(self) -> bool:
        """It reads one of torchrun's variables, or has torch.distributed read them."""
        return bool(_VARIABLE.search(f"{self.shell}\n{self.python}"))

    @property
    def is_of_other_framework(self) -> bool:
        """Ringleader's Horovod serves TensorFlow alone."""
        other = self.is_launcher or self.imports("torch", "jax", "lightning", "pytorch_lightning")
        return other and not self.imports(
            "horovod.tensorflow", "horovod.keras", "ringleader.trainer"
        )


def _imported(text: str) -> Iterator[str]:
    """Dotted names, of which the last part may be no module."""
    for package, listed in _IMPORT.findall(text):
        names = [part.split()[0] for part in listed.lstrip("(").split(",") if part.strip()]
        for name in (package, *(f"{package}.{name}" for name in names)):
            if name := name.strip("."):
                yield name


def _files(names: Sequence[str], folders: Sequence[Path]) -> Iterator[Path]:
    for name in names:
        module = name.replace(".", "/")
        places = [f"{module}.py", f"{module}/__init__.py", f"{module}/__main__.py"]
        if "/" in name or name.endswith((".py", ".sh")):
            # What is left of "$HERE/train.py" is looked for by its last part.
            places = [os.path.expanduser(name), os.path.basename(name)]
        for folder in folders:
            if found := [folder / place for place in places if os.path.isfile(folder / place)]:
                yield from (Path(os.path.abspath(path)) for path in found)
                break


def _text(path: Path) -> str:
    """Without comments. Of a file that is no script, such as a data set, there is none."""
    with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
        start = file.read(2)
        if path.suffix in (".py", ".sh") or start == "#!":
            return _COMMENT.sub("", start + file.read(_MOST_CHARACTERS))
    return ""
