"""One thing that the doctor found, and how a list of them is shown."""

import shutil
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from ringleader.configs.units import counted

Subject = Literal[
    "site", "Python", "TensorFlow", "Horovod", "MPI", "PMI", "GPUs", "kernels", "NCCL", "all-reduce"
]
Level = Literal["ok", "skipped", "warning", "problem"]


@dataclass(frozen=True)
class Finding:
    subject: Subject
    level: Level
    text: str
    remedy: str | None = None


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """By subject, each of which is mentioned. A fault takes the place of its subject's "ok"."""
    found, result = list(findings), []
    for subject in get_args(Subject):
        own = [finding for finding in found if finding.subject == subject]
        faults = [finding for finding in own if finding.level in ("warning", "problem")]
        result += (
            faults
            or own[-1:]
            or [Finding(subject, "skipped", "not checked, since an earlier step failed")]
        )
    return result


def render(findings: list[Finding]) -> str:
    width, lines = max(80, shutil.get_terminal_size((100, 0)).columns), []
    for finding in findings:
        head = f"{finding.level:<9}{finding.subject:<12}"
        indent = " " * len(head)
        remedy = [f"remedy: {finding.remedy}"] if finding.remedy else []
        for text in (*finding.text.splitlines(), *remedy):
            lines += textwrap.wrap(
                text,
                width,
                initial_indent=head,
                subsequent_indent=indent,
                break_long_words=False,
                break_on_hyphens=False,
            )
            head = indent
    counts = {level: sum(f.level == level for f in findings) for level in ("problem", "warning")}
    total = [counted(count, level) for level, count in counts.items() if count]
    return "\n".join([*lines, "", " and ".join(total) or "no problems found"])
