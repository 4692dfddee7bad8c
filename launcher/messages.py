"""What the launcher has to say, as log records. By default Python shows only the warnings."""

import logging
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ringleader.cluster.terminal import printable

log = logging.getLogger("ringleader")
say = log.info
tell = log.warning  # for warnings and verdicts, which stay out of a redirected result

# While this has a handler, rank 0 reports its progress in place of printing it. A record's `msg` is
# a Progress, or None at the end of a launch.
progress = logging.Logger("ringleader.progress")

_prefix = ContextVar("prefix", default="")


@contextmanager
def prefixed(text: str) -> Iterator[None]:
    """Mark each line that is said in here, or by a job that starts in here, as one job's."""
    token = _prefix.set(text)
    try:
        yield
    finally:
        _prefix.reset(token)


def _add_prefix(record: logging.LogRecord) -> bool:
    if text := _prefix.get():
        record.msg, record.args = textwrap.indent(record.getMessage().lstrip("\n"), text), ()
    return True


log.addFilter(_add_prefix)


class Progress(NamedTuple):
    label: str
    fraction: float | None = None
    text: str = ""


def abridged(items: Sequence[str], most: int) -> list[str]:
    return [*items[:most], f"and {len(items) - most} more"] if items[most:] else list(items)


def table(rows: Iterable[Sequence[object]]) -> str:
    cells = [list(map(_cell, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _cell(value: object) -> str:
    return "" if value is None else printable(" ".join(str(value).split()))
