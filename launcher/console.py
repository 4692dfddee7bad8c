"""What the launcher prints: a progress bar on a terminal, and plain lines anywhere else."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Self, TextIO

from ringleader.cluster.protocol import PROGRESS_MARK

if TYPE_CHECKING:
    from rich.progress import Progress


def is_terminal(stream: TextIO | None) -> bool:
    """Whether it can be drawn on. The shells inside some editors cannot, and say `dumb`."""
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def say(text: str) -> None:
    with suppress(OSError):  # a closed terminal or pipe must not end a job
        print(text, flush=True)


def tell(text: str) -> None:
    """For warnings and verdicts, which stay out of a redirected result."""
    with suppress(OSError):
        print(text, file=sys.stderr, flush=True)


def table(rows: Iterable[Sequence[object]]) -> str:
    cells = [["" if cell is None else " ".join(str(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


class RankStream:
    """Shows rank 0's lines as they come, above a bar that its progress events move."""

    def __init__(self, label: str) -> None:
        self._label = label
        self.draws_bar = is_terminal(sys.stdout)
        self._bar: Progress | None = None

    def __enter__(self) -> Self:
        if self.draws_bar:
            from rich import progress
            from rich.table import Column

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(bar_width=None, table_column=Column(ratio=1)),
                progress.TaskProgressColumn(),
                progress.TimeRemainingColumn(compact=True),
                progress.TextColumn("{task.fields[text]}", markup=False),
                expand=True,
                transient=True,
                refresh_per_second=4,
            )
            self._task = self._bar.add_task(self._label, total=None, text="")
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            with suppress(OSError):
                self._bar.stop()

    def show(self, line: str) -> None:
        # The task's own output may have left a line unfinished before the mark.
        text, mark, event = line.partition(PROGRESS_MARK)
        if self._bar is None:
            say(text)
            return
        with suppress(OSError, ValueError):
            if text or not mark:
                self._bar.console.out(text, highlight=False)
            if mark:
                now = json.loads(event)
                step, done = f"step {now['step']}", now["fraction"]
                self._bar.update(
                    self._task, description=step, total=1, completed=done, text=now["text"]
                )
