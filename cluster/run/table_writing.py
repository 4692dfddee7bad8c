"""Adding to a table and cutting it back. Each goes by the file alone, and so can be done again."""

import csv
import io
import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from ringleader.cluster.files import atomic_path
from ringleader.cluster.run.tables import Irregular, Row, Tail, each_row, read_rows, tail


@dataclass(frozen=True)
class Table:
    path: Path
    set_aside: Callable[[Path], None]  # takes away a file that is not as Ringleader left it

    def rewind(self, step: int) -> None:
        """Drop the rows after this step."""
        kept = self._tail(step)
        if kept.size and self._may_lack_only_its_line_end(kept, step):
            kept = self._mend(step)
        if kept.row:
            self._cut(kept.size)
        else:
            self.path.unlink(missing_ok=True)

    def append(self, row: Row) -> None:
        """Each step at most once."""
        columns, last, size = self._tail(math.inf)
        if last and last["step"] >= row["step"]:
            return
        if row.keys() <= set(columns):
            self._cut(size)
            with self.path.open("a", encoding="utf-8") as file:
                file.write(_line(columns, row))
        else:
            self._rewrite([*columns, *row], chain(each_row(self.path), [row]))

    def _tail(self, step: float) -> Tail:
        try:
            return tail(self.path, step)
        except FileNotFoundError:
            return Tail([], None, 0)
        except (Irregular, IsADirectoryError):
            return self._mend(step)

    def _mend(self, step: float) -> Tail:
        rows = read_rows(self.path) if self.path.is_file() else []
        self._rewrite(chain.from_iterable(rows), rows, lambda: self.set_aside(self.path))
        return tail(self.path, step)

    def _may_lack_only_its_line_end(self, kept: Tail, step: int) -> bool:
        """Whether the next line is a row to keep. An editor leaves it so, but so may a crash."""
        with self.path.open("rb") as file:
            file.seek(kept.size)
            first, *others = file.readline(1 << 16).split(b",")
        return len(others) + 1 == len(kept.columns) and first.isdigit() and int(first) <= step

    def _cut(self, size: int) -> None:
        if self.path.stat().st_size > size:
            os.truncate(self.path, size)

    def _rewrite(
        self, names: Iterable[str], rows: Iterable[Row], before: Callable[[], None] = lambda: None
    ) -> None:
        columns = list(dict.fromkeys(names))
        with (
            atomic_path(self.path, before_rename=before) as partial,
            partial.open("w", encoding="utf-8") as file,
        ):
            if columns:
                file.write(_line(columns, {name: name for name in columns}))
            file.writelines(_line(columns, row) for row in rows)


def _line(columns: list[str], row: Mapping[str, object]) -> str:
    text = io.StringIO()
    csv.DictWriter(text, columns, lineterminator="\n").writerow(row)
    return text.getvalue()
