"""What can be told about a user's own command from its words."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

_PYTHON = re.compile(r"python[\d.]*")
_SCRIPT_SUFFIXES = (".py", ".sh")
_PYTHON_SWITCHES = re.compile(r"-[bBdqsuO]+|-[WX].+")


@dataclass(frozen=True)
class PythonCall:
    """`python OPTIONS (FILE | -m MODULE | -c CODE) ...`"""

    kind: Literal["file", "-m", "-c"]
    start: int  # the first word after the interpreter's own options
    target: str

    @classmethod
    def parse(cls, command: Sequence[str]) -> "PythonCall | None":
        """None for another program, and for options that change how Python finds its code."""
        if not is_python(command[0]):
            return None
        start = 1
        while start < len(command):
            word = command[start]
            if word == "-m" or word == "-c":
                rest = command[start + 1 :]
                return cls("-m" if word == "-m" else "-c", start, rest[0]) if rest else None
            if not word.startswith("-"):
                return cls("file", start, word)
            if word not in ("-W", "-X") and not _PYTHON_SWITCHES.fullmatch(word):
                return None
            start += 2 if word in ("-W", "-X") else 1
        return None


def script_place(command: Sequence[str]) -> int | None:
    """Which word names the file that is run, if any does."""
    if call := PythonCall.parse(command):
        return call.start if call.kind == "file" else None
    scripts = (n for n, word in enumerate(command) if word.endswith(_SCRIPT_SUFFIXES))
    # A compiled program may need the libraries beside it, so only a script is frozen.
    return next(scripts, 0 if "/" in command[0] and is_script(command[0]) else None)


def is_python(program: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(program)))


def is_script(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(2) == b"#!"
    except OSError:
        return False


def name_of(command: Sequence[str]) -> str:
    call, place = PythonCall.parse(command), script_place(command)
    if call and call.kind == "-m":
        return call.target
    return os.path.splitext(os.path.basename(command[place or 0]))[0] or "script"
