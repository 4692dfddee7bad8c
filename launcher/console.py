"""The launcher's messages on the screen: with a progress bar on a terminal, else as plain lines."""

import logging
import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, TextIO

from ringleader.cluster.terminal import printable
from ringleader.launcher import messages
from ringleader.launcher.messages import Progress

if TYPE_CHECKING:
    import rich.progress


def is_terminal(stream: TextIO | None) -> bool:
    """Whether it can be drawn on. The shells inside some editors cannot, and say `dumb`."""
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def show(text: str, stream: TextIO | None = None) -> None:
    """All that the launcher prints goes through here."""
    print(printable(text), file=stream, flush=True)


def show_messages() -> None:
    """For a program whose output is the launcher's own."""
    messages.log.setLevel(logging.INFO)
    messages.log.handlers = [screen := _Screen()]
    messages.progress.handlers = [screen] if is_terminal(sys.stdout) else []


class _Screen(logging.Handler):
    _bar: "rich.progress.Progress | None" = None

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a closed terminal or pipe must not end a job
            if record.name == messages.progress.name:
                self._draw(record.msg if isinstance(record.msg, Progress) else None)
            elif self._bar and record.levelno < logging.WARNING:
                self._bar.console.out(printable(record.getMessage()), highlight=False)
            else:
                stream = sys.stdout if record.levelno < logging.WARNING else sys.stderr
                show(record.getMessage(), stream)

    def _draw(self, now: Progress | None) -> None:
        if now is None:
            bar, self._bar = self._bar, None
            if bar:
                bar.stop()
            return
        if self._bar is None:
            self._bar = _new_bar()
            self._bar.add_task(now.label, total=None, text="")
            self._bar.start()
        if now.fraction is not None:
            (task,) = self._bar.task_ids
            text = printable(now.text)
            self._bar.update(
                task, description=now.label, total=1, completed=now.fraction, text=text
            )


def _new_bar() -> "rich.progress.Progress":
    from rich import progress
    from rich.table import Column

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=None, table_column=Column(ratio=1)),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(compact=True),
        progress.TextColumn("{task.fields[text]}", markup=False),
        expand=True,
        transient=True,
        refresh_per_second=4,
    )
