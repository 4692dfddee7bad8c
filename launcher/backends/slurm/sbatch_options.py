"""Reading sbatch's options, as a profile or a user gives them."""

import re
from collections.abc import Iterable, Mapping, Sequence

from ringleader.configs.errors import UsageError

_LONG = {
    "-A": "--account",
    "-C": "--constraint",
    "-G": "--gpus",
    "-J": "--job-name",
    "-M": "--clusters",
    "-N": "--nodes",
    "-W": "--wait",
    "-a": "--array",
    "-c": "--cpus-per-task",
    "-d": "--dependency",
    "-n": "--ntasks",
    "-o": "--output",
    "-p": "--partition",
    "-q": "--qos",
    "-t": "--time",
    "-w": "--nodelist",
    "-x": "--exclude",
    "--cluster": "--clusters",
}


def option_name(word: str) -> str:
    name = word.partition("=")[0] if word.startswith("--") else word[:2]
    return _LONG.get(name, name)


def as_lines(words: Iterable[str]) -> list[list[str]]:
    """Each option with the words that follow it."""
    lines: list[list[str]] = []
    for word in words:
        if word.startswith("-"):
            lines.append([word])
        elif lines:
            lines[-1].append(word)
        else:
            raise UsageError(f"{word!r} is not an option of sbatch, such as --exclusive")
    return lines


def typed_lines(arguments: Iterable[str]) -> list[list[str]]:
    """One argument may hold an option and its value, with a space between them."""
    words = []
    for argument in arguments:
        words += argument.split(" ", 1) if re.match(r"-[\w-]+ ", argument) else [argument]
    return as_lines(words)


def values(lines: Iterable[Sequence[str]]) -> dict[str, str]:
    """By long name, and empty for a bare flag. Where two disagree, sbatch takes the later."""
    return {
        option_name(first): (first.partition("=")[2] if first[:2] == "--" else first[2:])
        or " ".join(rest)
        for first, *rest in lines
    }


def gpus_per_node(options: Mapping[str, str], nodes: int, ranks_per_node: int) -> int:
    """As many as these `values` ask for."""

    def count(option: str, prefix: str = "") -> int:
        parts = options.get(option, "").replace("gres/", "").split(",")
        lasts = (part.rpartition(":")[2] for part in parts if part and part.startswith(prefix))
        return sum(int(last) if last.isdecimal() else 1 for last in lasts)

    spread, by_ranks = -(-count("--gpus") // nodes), ranks_per_node * count("--gpus-per-task")
    return max(count("--gres", "gpu"), count("--gpus-per-node"), spread, by_ranks)
