"""The build's progress, read from the percentages that make prints."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator

from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

from ringleader.launcher.console import is_terminal

_PERCENT = re.compile(r"\s*\[ *(\d+)%\]")
_PLAIN_STRIDE = 25


@contextlib.contextmanager
def compiling(say: Callable[[str], None], draw: bool = False) -> Iterator[Callable[[str], None]]:
    """Yields the function to give each line of the build's output. `draw` allows a bar."""
    columns = ("Compiling Horovod", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    on_terminal = draw and is_terminal(sys.stdout)
    bar = Progress(*columns, transient=True)
    task = bar.add_task("", total=100)
    said = 0

    def on_line(line: str) -> None:
        nonlocal said
        if not (match := _PERCENT.match(line)):
            return
        percent = int(match[1])
        bar.update(task, completed=percent)
        if not on_terminal and percent // _PLAIN_STRIDE > said // _PLAIN_STRIDE:
            said = percent
            say(f"Compiling Horovod: {percent}%")

    with bar if on_terminal else contextlib.nullcontext():
        yield on_line
